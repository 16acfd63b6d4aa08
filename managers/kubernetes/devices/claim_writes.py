"""The requests that read and change one claim. Each change names the version that it was decided on.

A driver's opaque parameters are immutable byte for byte, and the API server respells them whenever it handles JSON. So
it refuses any patch to a claim that was made with other spacing or order. Such a claim is sent back in protobuf, where
fields that are appended to a message merge with those that it has.
"""

from typing import Any

import msgspec

from ..client import MERGE_PATCH, KubeClient, KubeError, path_of
from ..pods import PodFacts
from .objects import ALLOCATED_BY, FINALIZER, ResourceClaim

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
# Field numbers: of the envelope, of a claim, of its metadata, of its status, and of a consumer.
_OBJECT = 2
_METADATA, _STATUS = 1, 3
_VERSION, _ANNOTATIONS, _FINALIZERS = 6, 12, 14
_RESERVED_FOR = 2
_CONSUMER = {"resource": 3, "name": 4, "uid": 5}

_decode = msgspec.json.Decoder(ResourceClaim).decode


class ClaimWrites:
    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def read(self, claim: ResourceClaim) -> ResourceClaim:
        return _decode(await self._client.get(path_of("ResourceClaim", *claim.key)))

    async def protect(self, claim: ResourceClaim) -> ResourceClaim:
        """Kubernetes frees the devices only of a claim that has its finalizer."""
        added = [] if FINALIZER in claim.metadata.finalizers else [FINALIZER]
        if claim.is_ours and not added:
            return claim
        metadata = {"finalizers": [*claim.metadata.finalizers, *added], "annotations": {ALLOCATED_BY: "muster"}}
        note = _field(_ANNOTATIONS, _field(1, ALLOCATED_BY) + _field(2, "muster"))
        appended = _field(_METADATA, note + b"".join(_field(_FINALIZERS, each) for each in added))
        return await self._change(claim, {"metadata": metadata}, appended)

    async def allocate(self, claim: ResourceClaim, allocation: dict[str, Any], pod: PodFacts) -> ResourceClaim:
        return await self._change(claim, {"status": {"allocation": allocation, "reservedFor": [_consumer(pod)]}})

    async def reserve(self, claim: ResourceClaim, pod: PodFacts) -> None:
        consumer = b"".join(_field(_CONSUMER[name], value) for name, value in _consumer(pod).items())
        status = {"reservedFor": [*claim.status.reserved_for, _consumer(pod)]}
        await self._change(claim, {"status": status}, _field(_STATUS, _field(_RESERVED_FOR, consumer)))

    async def unreserve(self, claim: ResourceClaim, pod: PodFacts) -> None:
        """The last pod to leave a claim that Muster allocated frees its devices."""
        if pod.uid in claim.consumers:
            rest = [each for each in claim.status.reserved_for if each.get("uid") != pod.uid]
            freed = {"allocation": None, "devices": None} if claim.is_ours and not rest else {}
            try:
                await self._change(claim, {"status": {"reservedFor": rest or None, **freed}})
            except KubeError as error:
                # Appending removes nothing. Kubernetes drops the reservation when the pod ends.
                if error.code != 422 or freed:
                    raise

    async def _change(self, claim: ResourceClaim, patch: dict[str, Any], appended: bytes = b"") -> ResourceClaim:
        """`appended` is the same change in protobuf."""
        path, version = (
            path_of("ResourceClaim", *claim.key, *patch.keys() & {"status"}),
            claim.metadata.resource_version,
        )
        patch = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version}}
        try:
            return _decode(await self._client.send("PATCH", path, patch, MERGE_PATCH))
        except KubeError as error:
            if error.code != 422 or not appended:
                raise
        stored = await self._client.get(path_of("ResourceClaim", *claim.key), accept=_PROTOBUF)
        changed = _with_more(stored, appended + _field(_METADATA, _field(_VERSION, version)))
        return _decode(await self._client.send("PUT", path, changed, _PROTOBUF))


def _consumer(pod: PodFacts) -> dict[str, str]:
    return {"resource": "pods", "name": pod.name, "uid": pod.uid}


def _field(number: int, value: bytes | str) -> bytes:
    """For a number below 16."""
    data = value.encode() if isinstance(value, str) else value
    head, length = bytearray([number << 3 | 2]), len(data)
    while length >= 128:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + data


def _with_more(envelope: bytes, appended: bytes) -> bytes:
    """Every field of the envelope has a length before it."""
    fields, at = [], len(_MAGIC)
    while at < len(envelope):
        end = next((n for n in range(at + 1, len(envelope)) if envelope[n] < 128), at) + 1
        length = sum((byte & 127) << 7 * n for n, byte in enumerate(envelope[at + 1 : end]))
        number, data = envelope[at] >> 3, envelope[end : end + length]
        fields.append(_field(number, data + appended if number == _OBJECT else data))
        at = end + length
    return _MAGIC + b"".join(fields)
