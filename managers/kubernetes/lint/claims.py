"""Checks of a ResourceClaim or a ResourceClaimTemplate."""

from collections.abc import Iterator

import msgspec

from ..devices.cel import program_of
from ..devices.objects import DeviceClaim
from .fields import ERROR, Field, Remark

CLAIM_KINDS = ("ResourceClaim", "ResourceClaimTemplate")
_VERSION = "resource.k8s.io/v1"


def check_claim(document: Field) -> Iterator[Remark]:
    if document["apiVersion"].text() != _VERSION:
        return  # An older version spells requests otherwise, and the API server converts them.
    spec = document["spec"] if document["kind"].text() == "ResourceClaim" else document["spec"]["spec"]
    try:
        devices = msgspec.convert(spec["devices"].data() or {}, DeviceClaim, strict=False)
    except msgspec.ValidationError as error:
        raise spec["devices"].error(str(error).replace("`$.", "`")) from None
    expressions = (expression for selection in devices.selections() for expression in selection.expressions)
    problems = (
        f"a selector cannot be used: {problem}" for each in expressions if (problem := program_of(each).problem)
    )
    for problem in filter(None, (devices.refusal(), *problems)):
        yield Remark(spec["devices"].line, ERROR, f"its pods will stay pending under Muster: {problem}")
