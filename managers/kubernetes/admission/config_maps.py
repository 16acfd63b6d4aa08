"""The review of a ConfigMap that holds queues or settings."""

from collections.abc import Mapping

import msgspec

from ....config import check_config
from ..annotations import suggestion
from ..objects import ConfigMap
from ..settings import CONFIG_MAPS, BadSetting, read_settings
from .review import AdmissionRequest, Admitted, NotAdmitted
from .settings import SECTION, TrustDefaults, read_admission_settings

_MAX_SHOWN = 10


def review_config_map(request: AdmissionRequest, current: Mapping[str, ConfigMap], defaults: TrustDefaults) -> Admitted:
    """Raises NotAdmitted. Faults in the other ConfigMaps do not count, or two bad ones could never be mended."""
    new = msgspec.convert(request.object, ConfigMap)
    old = msgspec.convert(request.old_object, ConfigMap | None)
    name = new.metadata.name
    if name not in CONFIG_MAPS or (old and (old.data, old.binary_data) == (new.data, new.binary_data)):
        return Admitted()

    # Alone, since a stronger one may hide its faults for now; and with the rest, whose keys it may select or uncover.
    errors, warnings = _problems({name: new}, defaults)
    if not errors and current.keys() - {name}:
        known = _problems(current, defaults)[0]
        errors = [error for error in _problems({**current, name: new}, defaults)[0] if error not in known]
    if errors:
        more = f"; and {len(errors) - _MAX_SHOWN} more: run `muster config check`" if len(errors) > _MAX_SHOWN else ""
        raise NotAdmitted("; ".join(errors[:_MAX_SHOWN]) + more)

    keys = read_admission_settings({}, defaults).known_keys
    warnings += [
        f"{key} is ignored{suggestion(key, keys)}"
        for key in new.data
        if key.startswith(SECTION) and not key.startswith(SECTION + "webHook.") and key not in keys
    ]
    return Admitted(warnings=warnings[:_MAX_SHOWN])


def _problems(config_maps: Mapping[str, ConfigMap], defaults: TrustDefaults) -> tuple[list[str], list[str]]:
    try:
        read_admission_settings(config_maps, defaults)
        settings = read_settings(config_maps)
    except BadSetting as error:
        return [str(error)], []
    if not settings.queues or not settings.queues_from:
        return [], []
    checked, where = check_config(settings.queues), f"the queues in {settings.queues_from.name}"
    return [f"{where}, {each}" for each in checked.errors], [f"{where}, {each}" for each in checked.warnings]
