"""What the API server asks a webhook, and what it is told: `admission.k8s.io/v1`."""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from ....events.errors import MusterError
from ..objects import Object

Json = dict[str, Any]
Pointer = tuple[str, ...]  # The keys and list indexes that lead to a part of an object.


class Requester(Object):
    username: str
    groups: tuple[str, ...] = ()


class ReviewedKind(Object):
    kind: str
    group: str = ""


class AdmissionRequest(Object):
    uid: str
    kind: ReviewedKind
    user_info: Requester
    object: Json
    namespace: str = ""
    old_object: Json | None = None  # None when it is being created.


class AdmissionReview(Object):
    api_version: Literal["admission.k8s.io/v1"]
    request: AdmissionRequest


class NotAdmitted(MusterError):
    """Its message is shown to whoever sent the object."""


@dataclass(slots=True)
class Admitted:
    patch: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def put(self, root: Json, pointer: Pointer, value: str) -> None:
        """Set a field of `root`, and add that to the patch. A JSON patch cannot add below a mapping that is absent."""
        parent: Any = root
        for depth, key in enumerate(pointer[:-1], 1):
            if isinstance(parent, dict) and parent.get(key) is None:
                parent[key] = {}
                self._add(pointer[:depth], {})
            parent = parent[int(key) if isinstance(parent, list) else key]
        parent[pointer[-1]] = value
        self._add(pointer, value)

    def _add(self, pointer: Pointer, value: object) -> None:
        path = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in pointer)
        self.patch.append({"op": "add", "path": path, "value": value})


def encode_answer(uid: str, outcome: Admitted | NotAdmitted) -> bytes:
    response: Json = {"uid": uid, "allowed": isinstance(outcome, Admitted)}
    if isinstance(outcome, NotAdmitted):
        response["status"] = {"code": 403, "reason": "Forbidden", "message": str(outcome)}
    else:
        response["warnings"] = outcome.warnings
        if outcome.patch:  # msgspec writes bytes as base64, as the API server wants them.
            response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(outcome.patch)}
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
