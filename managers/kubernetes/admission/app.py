"""The webhook's routes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from ..client import KubeError
from .certificate import ServingCertificate
from .cluster import AdmissionCache
from .config_maps import review_config_map
from .review import AdmissionRequest, AdmissionReview, Admitted, NotAdmitted, encode_answer
from .workloads import review_workload

MAX_REVIEW_BYTES = 8 * 2**20  # An update brings the object twice, and the API server takes at most 3 MiB.

logger = logging.getLogger(__name__)


class WebhookRoutes:
    def __init__(self, cache: AdmissionCache, certificate: ServingCertificate, scheduler_names: Sequence[str]) -> None:
        self._cache = cache
        self._certificate = certificate
        self._scheduler_names = scheduler_names
        self._checking = asyncio.Lock()
        self._registry = registry = CollectorRegistry()
        self._reviews = Counter("muster_webhook_reviews", "Objects reviewed.", ["outcome"], registry=registry)
        expiry = Gauge("muster_webhook_certificate_expiry_seconds", "Its end, in Unix time.", registry=registry)
        expiry.set_function(lambda: certificate.expires_at)

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_REVIEW_BYTES)
        app.router.add_post("/mutate", self._answering(self._workload))
        app.router.add_post("/validate-conf", self._answering(self._config_map))
        app.router.add_get("/live", self._live)
        app.router.add_get("/ready", self._ready)
        app.router.add_get("/metrics", self._metrics)
        return app

    def _answering(
        self, review: Callable[[AdmissionRequest], Awaitable[Admitted]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(http: web.Request) -> web.Response:
            try:
                request = msgspec.json.decode(await http.read(), type=AdmissionReview).request
            except (msgspec.DecodeError, RecursionError, UnicodeError, ConnectionError) as error:
                raise web.HTTPBadRequest(text=f"send an admission.k8s.io/v1 AdmissionReview: {error}\n") from None
            outcome: Admitted | NotAdmitted
            try:
                outcome = await review(request)
            except NotAdmitted as refusal:
                outcome = refusal
            except msgspec.ValidationError as error:
                outcome = NotAdmitted(f"this {request.kind.kind} is malformed: {error}")
            except KubeError as error:  # No verdict, so the hook's failure policy decides.
                logger.warning("cannot read a namespace", extra={"namespace": request.namespace, "reason": str(error)})
                raise web.HTTPServiceUnavailable(text=f"cannot read the namespace: {error}\n") from None
            return self._respond(request, outcome)

        return handle

    def _respond(self, request: AdmissionRequest, outcome: Admitted | NotAdmitted) -> web.Response:
        if isinstance(outcome, NotAdmitted):
            who = {"user": request.user_info.username, "namespace": request.namespace, "kind": request.kind.kind}
            logger.info("refused", extra={**who, "reason": str(outcome)})
        elif warning := self._certificate.warning():
            outcome.warnings.append(warning)
        self._reviews.labels("refused" if isinstance(outcome, NotAdmitted) else "admitted").inc()
        return web.Response(body=encode_answer(request.uid, outcome), content_type="application/json")

    async def _workload(self, request: AdmissionRequest) -> Admitted:
        annotations = await self._cache.annotations_of(request.namespace) if request.namespace else {}
        return review_workload(request, self._cache.settings, annotations, self._scheduler_names)

    async def _config_map(self, request: AdmissionRequest) -> Admitted:
        cache = self._cache
        if request.namespace != cache.namespace:
            return Admitted()
        async with self._checking:  # A large file takes seconds, and pods must not wait for it.
            return await asyncio.to_thread(review_config_map, request, dict(cache.config_maps), cache.defaults)

    async def _live(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _ready(self, _: web.Request) -> web.Response:
        if self._certificate.expired:
            raise web.HTTPServiceUnavailable(text=self._certificate.warning() + "\n")
        return web.Response(text="ok\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), content_type="text/plain")
