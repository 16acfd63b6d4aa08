"""The routes for jobs, with the retries that each may have. Answers are as the service gives them."""

import base64
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ..events.errors import MusterError, quoted
from .connection import Lost, ServiceConnection, ServiceError, Unreachable, segment
from .retry import BUSY, RESEND_SECONDS, new_request_id, resent, retried, send_control

if TYPE_CHECKING:
    from ..managers.local.spec import JobSpec

START_SECONDS = 3  # For `muster serve & muster submit ...`.
HOLD_SECONDS = 30  # How long the service may hold back an answer until there is news.
UNFINISHED = ("queued", "held", "paused", "running", "stopping")  # To a filter, held and paused are queued too.
STATUSES = (*UNFINISHED, "succeeded", "failed", "timed-out", "cancelled")
_WORDS_IN_A_QUERY = 100  # A request's line has a limit.

Description = dict[str, Any]


class JobQuery(NamedTuple):
    """A job must match one value of each part that is given."""

    user: Sequence[str] = ()
    queue: Sequence[str] = ()
    status: Sequence[str] = ()
    since: str | None = None  # In RFC 3339. It had not ended before then,
    until: str | None = None  # and had been submitted by then.

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}


NO_FILTER = JobQuery()


def check_word(word: str) -> str:
    if not word.strip("."):
        raise MusterError("give a job's number or name, as `muster jobs` lists them")
    return word


def job_path(word: str) -> str:
    return f"/jobs/{segment(check_word(word))}"


def check_status(status: str) -> str:
    if status not in STATUSES:
        raise MusterError(f"{quoted(status)} is not a status: use {', '.join(STATUSES)}")
    return status


def is_array(job: Description) -> bool:
    """A whole one, not an element."""
    return bool(job.get("array")) and job["index"] is None


def numbered(job: Description) -> Description:
    if "number" not in job:
        raise MusterError("this service gives jobs no numbers: it schedules a cluster, or is of an earlier release")
    return job


def number_of(job: Description) -> str:
    """`17` or `17_3`."""
    return str(job["number"]) if job["index"] is None else f"{job['number']}_{job['index']}"


def lasting_word(job: Description) -> str:
    """Means this job or element for good, whereas its name may soon be another's."""
    return str(job["id"]) if job.get("index") is None else f"#{number_of(job)}"


class JobCalls:
    def __init__(self, connection: ServiceConnection) -> None:
        self._connection = connection
        self._notify = connection.notify

    def submit(self, spec: "JobSpec", request_id: str | None = None, dry_run: bool = False) -> Description:
        from decimal import Decimal

        import msgspec

        fields = msgspec.to_builtins(spec, builtin_types=(Decimal,))  # The connection writes parts as numbers.
        body = {"job": fields, "request_id": request_id or new_request_id(), "dry_run": dry_run}
        with suppress(ServiceError):  # With no service, there is nothing to send again.
            retried(lambda: self._connection.get("/live"), self._notify, START_SECONDS)
        try:
            job: Description = self._connection.post("/jobs", body)
        except Unreachable:
            # It may have arrived. The request id makes it safe to find out by sending it again.
            try:
                job = retried(lambda: self._connection.post("/jobs", body), self._notify, RESEND_SECONDS)
            except Unreachable:
                raise Lost("the service went away: once it is back, `muster jobs` shows if it has the job") from None
        return job

    def get(self, word: str) -> Description:
        """With its place in the queue, and why it waits."""
        job: Description = self._connection.get(job_path(word))
        return job

    def details(self, word: str) -> Description:
        job: Description = self._connection.get(f"{job_path(word)}/details")
        return job

    def find(self, word: str) -> Description:
        """For a caller that will wait anyway: a busy or restarting service is no reason to fail; an absent one is."""
        path = job_path(word)
        try:
            job: Description = self._connection.get(path, wait=0)
        except (Lost, ServiceError) as error:
            if isinstance(error, ServiceError) and error.status not in BUSY:
                raise
            job = retried(lambda: self._connection.get(path, wait=0), self._notify)
        return job

    def select(
        self, words: Sequence[str] = (), among: JobQuery = NO_FILTER, elements: bool = False
    ) -> list[Description]:
        """With no words, from all jobs."""
        if words and not among.given and not elements:
            return [self.get(word) for word in words]
        found: list[Description] = []
        for start in range(0, len(words) or 1, _WORDS_IN_A_QUERY):
            some = words[start : start + _WORDS_IN_A_QUERY]
            found += self._connection.get("/jobs", job=some, elements=elements or None, **among.given)
            if any("number" not in job for job in found):
                return _sift_applications(found, words, among)
        return found

    def until_ended(self, job: Description, seconds: float = math.inf) -> Description:
        """Or until `seconds` have passed. It goes on through any number of restarts."""
        path, deadline = job_path(lasting_word(job)), time.monotonic() + seconds

        def ask() -> Any:
            return self._connection.get(path, wait=min(max(deadline - time.monotonic(), 0), HOLD_SECONDS))

        while not job["ended_at"] and (left := deadline - time.monotonic()) > 0:
            job = retried(ask, self._notify, left)
        return job

    def until_all_ended(self, jobs: Sequence[Description], seconds: float = math.inf) -> Iterator[Description]:
        """Each in turn. When the time is up, the rest are as they stand then."""
        deadline = time.monotonic() + seconds
        for job in jobs:
            left = deadline - time.monotonic()
            yield self.until_ended(job, left) if left > 0 or job["ended_at"] else self.get(lasting_word(job))

    def cancel(self, words: Sequence[str], among: JobQuery = NO_FILTER) -> list[Description]:
        """Takes lasting words, so that it is safe to send again. It does not wait for the jobs to stop."""
        if len(words) == 1 and not among.given:
            return [resent(lambda: self._connection.post(f"{job_path(words[0])}/cancel"), self._notify)]
        return self._control("cancel", words, among)

    def requeue(self, words: Sequence[str]) -> list[Description]:
        return self._control("requeue", words, NO_FILTER)

    def output(self, job: Description, ranks: Sequence[int], follow: bool) -> Iterator[tuple[int, bytes]]:
        """Pieces, each with the rank that wrote it. `job` is not a whole array."""
        if missing := [rank for rank in ranks if not 0 <= rank < job["members"]]:
            raise MusterError(f"job {job['name']} has no rank {missing[0]}: its last is {job['members'] - 1}")
        path, hold = f"{job_path(lasting_word(job))}/output", HOLD_SECONDS if follow else 0
        offsets = [0 if rank in ranks else -1 for rank in range(job["members"])]

        def ask() -> Any:
            return self._connection.get(path, offsets=",".join(map(str, offsets)), wait=hold)

        while True:
            answer = (retried if follow else resent)(ask, self._notify)
            for piece in answer["pieces"]:
                offsets[piece["rank"]] = piece["next_offset"]
                yield piece["rank"], base64.b64decode(piece["data"])
            if answer["ended"] or not (follow or any(piece["more"] for piece in answer["pieces"])):
                return

    def _control(self, verb: str, words: Sequence[str], among: JobQuery) -> list[Description]:
        if not words:  # To the service, no jobs might mean all.
            return []
        body = {"jobs": list(dict.fromkeys(words)), **among.given}
        found: list[Description] = send_control(self._connection, f"/jobs/{verb}", body)
        return found


def _sift_applications(found: list[Description], words: Sequence[str], among: JobQuery) -> list[Description]:
    """A cluster's scheduler has no numbers or arrays, and lists all its applications whatever it is asked."""
    if among.since or among.until:
        raise MusterError("a cluster's jobs cannot be filtered by time: `muster state --at` shows a past moment")

    def admits(job: Description) -> bool:
        statuses = {job["status"], job.get("held") and "held", job.get("paused_queue") and "paused"}
        return (
            (not words or job["name"] in words)
            and (not among.user or job["user"] in among.user)
            and (not among.status or not statuses.isdisjoint(among.status))
            and (not among.queue or _is_within(job["queue"], among.queue))
        )

    return list(filter(admits, found))


def _is_within(path: str, queues: Sequence[str]) -> bool:
    from ..config.names import queue_path, upwards  # Its package loads YAML, which would slow every command.

    return not set(upwards(path.lower())).isdisjoint(map(queue_path, queues))
