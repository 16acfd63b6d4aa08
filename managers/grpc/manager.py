"""The `si.v1.Scheduler` service. Whoever registers is the one resource manager."""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc
from grpc import StatusCode

from ...config import check_config
from ...events.commands import BeginReconcile, LoadConfig, SetShadow
from ...events.errors import MusterError, quoted
from ...events.events import Notice
from ...policy.rules.admission import bad_name
from ..config_warnings import log_warnings
from ..port import Port, Unavailable
from . import requests, si
from .reconciliation import CallLater
from .registration import Registration
from .streams import CallRefused, Stream

MAX_MESSAGE_BYTES = 16 << 20
MAX_CALLS = 32
_SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or a second service could share the port unnoticed.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.max_ping_strikes", 0),  # Or a client's own keepalive would get its idle streams closed.
)
_STREAMS = {
    "UpdateNode": (si.NodeRequest, "nodes", requests.node_commands),
    "UpdateApplication": (si.ApplicationRequest, "applications", requests.application_commands),
    "UpdateAllocation": (si.AllocationRequest, "allocations", requests.allocation_commands),
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GrpcOptions:
    port: int
    host: str = "127.0.0.1"
    token: str = field(default="", repr=False)
    tls: tuple[bytes, bytes] | None = field(default=None, repr=False)  # The key and the certificate chain, in PEM.
    quiet_seconds: float = 5.0
    takes_config: bool = True  # False where the operator gave a file.


class GrpcManager:
    def __init__(self, options: GrpcOptions, call_later: CallLater | None = None) -> None:
        self.address = ""  # Once it listens.
        self.build_information: dict[str, str] = {}
        self._options = options
        self._call_later = call_later
        self._registration: Registration | None = None
        self._registering = asyncio.Lock()
        self._streams: dict[str, Stream] = {}

    async def run(self, port: Port) -> None:
        self._port = port
        server = grpc.aio.server(options=_SERVER_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(si.SERVICE, self._handlers())])
        address = self._bind(server)
        await server.start()
        self.address = address
        logger.info("waiting for a resource manager", extra={"grpc": address})
        try:
            await asyncio.Event().wait()
        finally:
            if self._registration is not None:
                self._registration.end()
            await server.stop(None)

    def notify(self, notices: Sequence[Notice]) -> None:
        """With nobody registered they are dropped: the reports that follow a registration bring them back."""
        if self._registration is not None:
            self._registration.notices.take(notices, self._port.state)

    def _bind(self, server: grpc.aio.Server) -> str:
        options = self._options
        host = f"[{options.host}]" if ":" in options.host else options.host
        try:
            if options.tls is None:
                number = server.add_insecure_port(f"{host}:{options.port}")
            else:
                number = server.add_secure_port(f"{host}:{options.port}", grpc.ssl_server_credentials([options.tls]))
        except RuntimeError:
            raise MusterError(f"cannot serve gRPC on {host} port {options.port}: choose another --grpc-port") from None
        return f"{host}:{number}"

    def _handlers(self) -> dict[str, Any]:
        handlers: dict[str, Any] = {
            name: grpc.stream_stream_rpc_method_handler(self._guarded(self._serve_stream, name)) for name in _STREAMS
        }
        handlers["RegisterResourceManager"] = grpc.unary_unary_rpc_method_handler(self._guarded(self._register))
        return handlers

    def _guarded(self, handler: Callable[..., Awaitable[Any]], *args: str) -> Callable[[Any, Any], Awaitable[Any]]:
        async def call(request: Any, context: Any) -> Any:
            try:
                self._check_token(context)
                return await handler(request, context, *args)
            except CallRefused as error:
                await context.abort(error.code, str(error))
            except Unavailable as error:
                await context.abort(StatusCode.UNAVAILABLE, str(error))
            except MusterError as error:
                await context.abort(StatusCode.INVALID_ARGUMENT, str(error))

        return call

    def _check_token(self, context: Any) -> None:
        if token := self._options.token:
            scheme, _, given = dict(context.invocation_metadata()).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
                raise CallRefused(StatusCode.UNAUTHENTICATED, "this needs the metadata `authorization: Bearer TOKEN`")

    async def _register(self, data: bytes, context: Any) -> bytes:
        # Once reconciling has begun it must have a registration to end it, even if the caller gives up.
        await asyncio.shield(self._begin(requests.parse(si.RegisterResourceManagerRequest, data)))
        return b""

    async def _begin(self, request: Any) -> None:
        if (problem := bad_name("rmID", request.rmID)) is not None:
            raise MusterError(f"the registration is refused: {problem}")
        async with self._registering:
            before = self._registration
            if before is not None and before.manager_id != request.rmID:
                raise CallRefused(StatusCode.ALREADY_EXISTS, f"{quoted(before.manager_id)} is the resource manager")
            config = await self._config_of(request)
            if before is not None:
                before.end()
            self._registration = None
            await asyncio.sleep(0)  # What it has already started goes first, above all the end of its reports.
            reply = await self._port.submit([BeginReconcile(), SetShadow(False), *config])
            if reply.rejected:
                raise MusterError(f"the registration is refused: {reply.rejected[0].reason}")
            call_later = self._call_later or asyncio.get_running_loop().call_later
            self._registration = Registration(self._port, request.rmID, self._options.quiet_seconds, call_later)
        self.build_information = {**request.buildInfo, "rmId": request.rmID}
        logger.info("resource manager registered", extra={"id": request.rmID, "again": before is not None})

    async def _config_of(self, request: Any) -> list[LoadConfig]:
        if not request.config.strip():
            return []
        if not self._options.takes_config:
            logger.warning("the resource manager's configuration is not used, since --config was given")
            return []
        checked = await asyncio.to_thread(check_config, request.config)
        checked.require()  # A refused command would still be logged.
        log_warnings(checked.warnings, by="the resource manager")
        return [LoadConfig(request.config)]

    async def _serve_stream(self, _: object, context: Any, name: str) -> None:
        # Left to the first write, they can be half sent when a refusal comes, which then never reaches the client.
        await context.send_initial_metadata(())
        registration = self._registration
        if registration is None:
            raise CallRefused(StatusCode.FAILED_PRECONDITION, "call RegisterResourceManager first")
        kind, outbox, translate = _STREAMS[name]
        if name in self._streams:
            self._streams[name].replace()
        stream = self._streams[name] = Stream(
            context,
            registration,
            getattr(registration.notices, outbox),
            lambda data: requests.parse(kind, data),
            lambda request: translate(request, self._port.state),
        )
        try:
            await stream.run()
        finally:
            if self._streams.get(name) is stream:
                del self._streams[name]
