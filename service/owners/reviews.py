"""Asks the API server who holds a token, and where a user may list pods. Its answers are used for a few seconds."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from ...events.errors import quoted
from ...managers.kubernetes.pods import parse_time
from ..cluster_link import ClusterLink
from ..errors import ApiError
from .allowance import Allowances
from .sight import Grants

FRESH_SECONDS = 10.0
MOST_NAMESPACES = 500  # Reviewed for one question.
_MOST_REMEMBERED = 4096
_AT_ONCE = 8
_TOKEN_REVIEWS_A_SECOND = 20
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_Answer = TypeVar("_Answer")


class User(NamedTuple):
    name: str
    groups: tuple[str, ...] = ()
    uid: str = ""
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()  # Some authorizers decide by these.


class _Recent(Generic[_Answer]):
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._answers: dict[Hashable, tuple[float, _Answer]] = {}

    async def get(self, key: Hashable, ask: Callable[[], Awaitable[_Answer]]) -> _Answer:
        now = self._clock()
        if key in self._answers and now < self._answers[key][0] + FRESH_SECONDS:
            return self._answers[key][1]
        self._answers.pop(key, None)
        answer = await ask()
        self._answers[key] = now, answer
        if len(self._answers) > _MOST_REMEMBERED:
            del self._answers[next(iter(self._answers))]
        return answer


class AccessReviews:
    def __init__(self, link: ClusterLink, clock: Callable[[], float] = time.monotonic) -> None:
        self._link = link
        self._users: _Recent[User | None] = _Recent(clock)
        self._grants: _Recent[Grants | None] = _Recent(clock)
        self._names: _Recent[list[str]] = _Recent(clock)
        self._strangers = Allowances(_TOKEN_REVIEWS_A_SECOND, _TOKEN_REVIEWS_A_SECOND, clock)

    async def holder_of(self, token: str) -> User:
        digest = hashlib.sha256(token.encode(errors="replace")).digest()
        if (user := await self._users.get(digest, lambda: self._review_token(token))) is None:
            raise ApiError(401, "the cluster does not accept this token")
        return user

    async def grants(self, user: User, namespaces: tuple[str, ...]) -> Grants | None:
        """In these namespaces or, with none, in any. None is the right to list pods in the whole cluster."""
        grants = await self._grants.get((user, namespaces), lambda: self._review(user, namespaces))
        if grants is None:
            return None
        # A namespace that does not exist is refused in the same words.
        if refused := [each for each in namespaces if each not in dict(grants)]:
            raise ApiError(403, f"{quoted(user.name)} may not list pods in the namespace {quoted(refused[0])}")
        if not grants:
            raise ApiError(403, f"{quoted(user.name)} may not list pods in any namespace")
        return grants

    async def _review_token(self, token: str) -> User | None:
        """Anyone who reaches the port can cause one of these, so they share one rate."""
        if not self._strangers.has_some(""):
            raise ApiError(429, "too many new tokens at once: try again shortly")
        self._strangers.spend("", 1)
        status = await self._ask("authentication", "TokenReview", {"token": token})
        if status.get("authenticated") is not True:
            return None
        user = status["user"]
        extra = tuple((key, tuple(values)) for key, values in sorted(user.get("extra", {}).items()))
        return User(user["username"], tuple(user.get("groups", ())), user.get("uid", ""), extra)

    async def _review(self, user: User, namespaces: Sequence[str]) -> Grants | None:
        if not namespaces:
            if await self._may_list_pods(user, ""):
                return None
            namespaces = await self._names.get("", self._list_namespaces)
        if len(namespaces) > MOST_NAMESPACES:
            raise ApiError(400, f"at most {MOST_NAMESPACES} namespaces are searched: name yours with --namespace")
        grants: list[tuple[str, int]] = []
        for start in range(0, len(namespaces), _AT_ONCE):
            found = await asyncio.gather(*(self._grant(user, each) for each in namespaces[start : start + _AT_ONCE]))
            grants += filter(None, found)
        return tuple(grants)

    async def _grant(self, user: User, namespace: str) -> tuple[str, int] | None:
        """Its age is read after the review, so a new namespace's user never gets the age of an earlier one."""
        if not await self._may_list_pods(user, namespace):
            return None
        if (found := await self._link.get(f"/api/v1/namespaces/{namespace}")) is None:
            return None
        return namespace, parse_time(msgspec.json.decode(found)["metadata"]["creationTimestamp"])

    async def _may_list_pods(self, user: User, namespace: str) -> bool:
        who = {"user": user.name, "groups": user.groups, "uid": user.uid, "extra": dict(user.extra)}
        what = {"resourceAttributes": {"namespace": namespace, "verb": "list", "resource": "pods"}}
        return (await self._ask("authorization", "SubjectAccessReview", who | what)).get("allowed") is True

    async def _list_namespaces(self) -> list[str]:
        found = await self._link.get("/api/v1/namespaces", {"resourceVersion": "0"}, _ONLY_METADATA)
        return sorted(item["metadata"]["name"] for item in msgspec.json.decode(found or b"{}").get("items") or ())

    async def _ask(self, group: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        version = f"{group}.k8s.io/v1"
        review = {"apiVersion": version, "kind": kind, "spec": spec}
        answer = await self._link.post(f"/apis/{version}/{kind.lower()}s", review)
        status: dict[str, Any] = msgspec.json.decode(answer).get("status", {})
        return status
