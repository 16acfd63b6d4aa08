"""The review of a pod, or of an object that pods are made from."""

from collections.abc import Mapping, Sequence

from ..annotations import APP_ID
from ..objects import Meta
from .identity import refuse_changed_identity, refuse_identity_in_binding, settle_identity
from .review import AdmissionRequest, Admitted, ReviewedKind
from .settings import AdmissionSettings
from .templates import metadata_of

_POD, _BINDING = ReviewedKind("Pod"), ReviewedKind("Binding")
_ID_LABELS = (APP_ID, "applicationId")  # Both are written, since people select pods by the older one.


def review_workload(
    request: AdmissionRequest,
    settings: AdmissionSettings,
    namespace_annotations: Mapping[str, str],
    scheduler_names: Sequence[str],
) -> Admitted:
    """Raises NotAdmitted. A pod that names none of `scheduler_names` is given the first."""
    answer, item = Admitted(), request.object
    meta = metadata_of(item)
    if request.kind == _BINDING:
        refuse_identity_in_binding(meta)
        return answer
    if request.kind == _POD and request.old_object is not None:
        refuse_changed_identity(metadata_of(request.old_object), meta)
        return answer

    handled = settings.handled.passes(request.namespace, namespace_annotations)
    if settings.checks_users:
        settle_identity(request, settings, handled, answer)
    if request.kind == _POD and handled and isinstance(spec := item.get("spec"), dict):
        if spec.get("schedulerName") not in scheduler_names:
            answer.put(item, ("spec", "schedulerName"), scheduler_names[0])
        if settings.labelled.passes(request.namespace, namespace_annotations) and not _has_id(meta):
            app = _generated_id(request.namespace, settings.unique_ids)
            # Cut short, it may end as no label can. The scheduler then comes to the same id by itself.
            for label in _ID_LABELS if app[-1].isalnum() else ():
                answer.put(item, ("metadata", "labels", label), app)
    return answer


def _has_id(meta: Meta) -> bool:
    return any((meta.annotations.get(APP_ID), *map(meta.labels.get, (*_ID_LABELS, "spark-app-selector"))))


def _generated_id(namespace: str, unique: bool) -> str:
    """A pod has no UID yet, so a unique id ends in a word that the scheduler replaces with it."""
    return f"{namespace[:26]}-uniqueautogen" if unique else f"yunikorn-{namespace}-autogen"[:63]
