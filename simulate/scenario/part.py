"""What every part of a scenario file is made from."""

from typing import Annotated

import msgspec

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]


class ScenarioPart(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass
