"""Checks of a ResourceClaim or a ResourceClaimTemplate."""

from collections.abc import Iterator

import msgspec

from ..devices.cel import NO_INTERPRETER, program_of
from ..devices.objects import DeviceClaim
from .fields import ERROR, WARNING, Field, Remark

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
    faults = [program_of(each).problem for each in expressions]
    if NO_INTERPRETER in faults:  # Here, which says nothing of the scheduler's own installation.
        yield Remark(spec["devices"].line, WARNING, f"its selectors are not checked, as {NO_INTERPRETER}")
    problems = (f"a selector cannot be used: {fault}" for fault in faults if fault and fault != NO_INTERPRETER)
    for problem in filter(None, (devices.refusal(), *problems)):
        yield Remark(spec["devices"].line, ERROR, f"its pods will stay pending under Muster: {problem}")
