"""The owners' port: an application of its own, so that no other route of the service can be reached through it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from ...events.errors import MusterError, quoted
from ...managers.port import Overloaded
from ...replay.questions import HistoryQuestion, WhyQuestion
from .. import cluster_jobs
from ..address import OWNERS_GROUP_VERSION, OWNERS_PREFIX, PREFIX, is_namespace
from ..answers import from_debugger
from ..cluster_link import ClusterLink
from ..errors import ApiError
from ..live_pods import about_name
from ..question_routes import question_in
from ..reads import Reads
from ..web import encoded_response, json_response, next_second
from . import answers
from .allowance import Allowances
from .front_proxy import FrontProxy
from .reviews import AccessReviews, User
from .sight import Grants

MOST_AT_ONCE = 32
MOST_AT_ONCE_EACH = 2
# A user may keep the service busy for this long at a stretch, and for a quarter of the time after that.
BUSY_SECONDS, BUSY_SHARE = 30.0, 0.25
LEAST_COST_SECONDS = 0.1
NOT_FOUND_STEP_SECONDS = 0.5
_LONGEST_NAME = 1000

logger = logging.getLogger(__name__)

_Question = Callable[[web.Request, User], Awaitable[bytes]]


@dataclass
class Owners:
    link: ClusterLink
    front_proxy: FrontProxy
    reads: Reads
    now: Callable[[], int]

    def __post_init__(self) -> None:
        self._reviews = AccessReviews(self.link)
        self._allowances = Allowances(BUSY_SECONDS, BUSY_SHARE, time.monotonic)
        self._asking: list[str] = []

    def make_app(self) -> web.Application:
        app = web.Application(middlewares=[_as_statuses])
        app.router.add_get(f"/apis/{OWNERS_GROUP_VERSION}", _discovery)
        questions = {"jobs": self._jobs, "jobs/{name:.+}": self._jobs, "why": self._why, "history": self._history}
        for prefix in (OWNERS_PREFIX, PREFIX):
            for path, question in questions.items():
                app.router.add_get(f"{prefix}/{path}", self._guarded(question))
        return app

    def _guarded(self, question: _Question) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            user = await self._identify(request)
            if len(self._asking) >= MOST_AT_ONCE:
                raise ApiError(429, "too many people are asking at once: try again shortly")
            if self._asking.count(user.name) >= MOST_AT_ONCE_EACH or not self._allowances.has_some(user.name):
                raise ApiError(429, "you have asked more than your share: try again shortly")
            self._asking.append(user.name)
            began = time.monotonic()
            try:
                return encoded_response(await question(request, user))
            except ApiError as error:
                if error.status == 404:  # Passing over another's job takes longer than finding nothing.
                    await asyncio.sleep(-(time.monotonic() - began) % NOT_FOUND_STEP_SECONDS)
                raise
            finally:
                self._asking.remove(user.name)
                self._allowances.spend(user.name, max(time.monotonic() - began, LEAST_COST_SECONDS))

        return handle

    async def _identify(self, request: web.Request) -> User:
        if (user := self.front_proxy.user_of(request)) is not None:
            return user
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip() or not token.isascii():
            raise ApiError(401, "ask through the cluster's API server, or with a token that it accepts")
        return await self._reviews.holder_of(token.strip())

    async def _grants(self, request: web.Request, user: User) -> Grants | None:
        namespaces = tuple(sorted(set(request.query.getall("namespace", ()))))
        for each in namespaces:
            if not is_namespace(each):
                raise ApiError(400, f"{quoted(each)} is not the name of a namespace")
        return await self._reviews.grants(user, namespaces)

    async def _jobs(self, request: web.Request, user: User) -> bytes:
        name = _checked(request.match_info.get("name", ""))
        if (grants := await self._grants(request, user)) is None:
            return await self.reads.run(cluster_jobs.all_jobs, self._second(), name)
        return await self.reads.run(answers.jobs, grants, self._second(), name)

    async def _why(self, request: web.Request, user: User) -> bytes:
        return await self._about(request, user, "why", answers.why)

    async def _history(self, request: web.Request, user: User) -> bytes:
        return await self._about(request, user, "history", answers.history)

    async def _about(self, request: web.Request, user: User, method: str, narrowed: Callable[..., bytes]) -> bytes:
        question = await question_in(request, WhyQuestion if method == "why" else HistoryQuestion)
        name, at = _checked(question.name), question.at
        grants = await self._grants(request, user)

        async def from_log(name: str) -> bytes:
            if grants is not None:
                return await self.reads.run(narrowed, grants, self._second(), name, at)
            try:
                return await self.reads.run(from_debugger, type(question)(name, at), self._second())
            except MusterError as error:  # Nothing is hidden from this user, so the message is not either.
                raise ApiError(400, str(error)) if type(error) is MusterError else error from None

        namespaces = None if grants is None else dict(grants)
        return await about_name(self.link, self.reads, self._second(), method, name, at, from_log, namespaces)

    def _second(self) -> int:
        return next_second(self.now())


def _checked(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        raise ApiError(400, f"a name has at most {_LONGEST_NAME} characters")
    return name


async def _discovery(request: web.Request) -> web.Response:
    """The API server asks this to see that we are up. With no verbs listed, no controller tries to list or watch."""
    resource = {"name": "answers", "singularName": "answer", "namespaced": False, "kind": "Answer", "verbs": []}
    header = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": OWNERS_GROUP_VERSION}
    return json_response({**header, "resources": [resource]})


@web.middleware
async def _as_statuses(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Only an `ApiError` was worded for a user. What any other error says may name anything, so it is only logged."""
    try:
        return await handler(request)
    except ApiError as error:
        return _status(error.status, str(error))
    except web.HTTPError as error:
        return _status(error.status, "this port answers only GET for jobs, why and history")
    except Overloaded:
        return _status(429, "too many people are asking at once: try again shortly")
    except MusterError as error:
        logger.warning("a user's question was not answered", extra={"reason": str(error)})
        return _status(503, "the scheduler cannot answer now: try again, or ask the cluster's operator")
    except Exception:
        logger.exception("a user's question failed")
        return _status(500, "internal error: ask the cluster's operator to see the scheduler's log")


def _status(code: int, message: str) -> web.Response:
    """A Kubernetes Status, for kubectl, that is also an error in Muster's own form."""
    text = message.encode(errors="replace").decode()
    header = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Muster", "code": code}
    response = json_response({**header, "message": text, "error": text}, code)
    if code in (429, 503):
        response.headers["Retry-After"] = "1"
    return response
