"""The messages of `si.proto`, and a client's stub.

They come from the compiled descriptor, in a pool of their own: so no version of protobuf is too new
for them, and they cannot clash with a user's generated code.
"""

import math
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ...events.resources import Resources

SERVICE = "si.v1.Scheduler"

_pool = descriptor_pool.DescriptorPool()
_pool.Add(descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("si.binpb").read_bytes()).file[0])


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"si.v1.{name}"))


RegisterResourceManagerRequest = _message("RegisterResourceManagerRequest")
RegisterResourceManagerResponse = _message("RegisterResourceManagerResponse")
AllocationRequest = _message("AllocationRequest")
AllocationResponse = _message("AllocationResponse")
ApplicationRequest = _message("ApplicationRequest")
ApplicationResponse = _message("ApplicationResponse")
NodeRequest = _message("NodeRequest")
NodeResponse = _message("NodeResponse")
NodeInfo = _message("NodeInfo")
Quantity = _message("Quantity")

TERMINATION_TYPES = {value.number: value.name for value in _pool.FindEnumTypeByName("si.v1.TerminationType").values}


def resource(amounts: Resources) -> dict[str, Any]:
    """What a message's constructor takes for a `Resource`, which has integers only: a part is rounded up."""
    return {"resources": {kind: Quantity(value=math.ceil(amount)) for kind, amount in amounts.items()}}


def amounts(message: Any) -> Resources:
    """Sorted, since a map's order differs from one process to the next."""
    return {kind: message.resources[kind].value for kind in sorted(message.resources)}


class SchedulerStub:
    """For a plain or an asyncio channel."""

    def __init__(self, channel: Any) -> None:
        def method(kind: Any, name: str, request: Any, response: Any) -> Any:
            return kind(f"/{SERVICE}/{name}", request.SerializeToString, response.FromString)

        unary, stream = channel.unary_unary, channel.stream_stream
        self.RegisterResourceManager = method(
            unary, "RegisterResourceManager", RegisterResourceManagerRequest, RegisterResourceManagerResponse
        )
        self.UpdateAllocation = method(stream, "UpdateAllocation", AllocationRequest, AllocationResponse)
        self.UpdateApplication = method(stream, "UpdateApplication", ApplicationRequest, ApplicationResponse)
        self.UpdateNode = method(stream, "UpdateNode", NodeRequest, NodeResponse)
