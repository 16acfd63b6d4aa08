"""`muster.Client`: the commands for jobs, from Python."""

import codecs
import logging
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..events.durations import format_time
from ..events.errors import MusterError, quoted
from ..events.resources import GPU, MEMORY, VCORE
from ..managers.local.job_text import naming, read_setting
from ..managers.local.spec import JobSpec, parse_need
from ..replay.moments import time_past
from .calls import Description, JobCalls, JobQuery, check_status, is_array, lasting_word, numbered
from .connection import find_service
from .records import JobDetails, JobInfo
from .specs import with_surroundings, working_directory

JobRef = JobInfo | int | str  # Text is read as the commands read it: a name, an id, "17" or "17_3".
Span = timedelta | float | str  # Seconds, or text such as "1h30m".
When = datetime | str  # Text is read as the commands read it. A naive datetime is local time.

_Record = TypeVar("_Record", bound=JobInfo)
_log = logging.getLogger("muster")


class WaitTimeout(MusterError, TimeoutError):
    """The job goes on. `job` is how it stood."""

    def __init__(self, job: JobInfo) -> None:
        super().__init__(f"job {job.name} is still {job.status}")
        self.job = job

    def __reduce__(self) -> tuple[Any, ...]:
        return WaitTimeout, (self.job,)


class Client:
    """Submits and follows jobs on a `muster serve`. It keeps no connection open, and threads may share one.

    With no arguments it finds the service as the commands do. Every error is a `MusterError`: `Unreachable` if no
    service answers, and `ServiceError` if it refuses.
    """

    def __init__(
        self, data: str | os.PathLike[str] | None = None, *, url: str | None = None, token: str | None = None
    ) -> None:
        if data and url:
            raise MusterError("give data or url, not both")
        connection = find_service(data, url, token)
        connection.notify = _log.warning
        self._calls = JobCalls(connection)

    def submit(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        name: str = "",
        queue: str = "",
        gang: int = 1,
        cpu: float | str | None = None,
        memory: int | str | None = None,
        gpu: float | str | None = None,
        time_limit: Span | None = None,
        grace: Span | None = None,
        priority: int = 0,
        array: str | Iterable[int] | None = None,
        after: JobRef | Iterable[JobRef] = (),
        after_any: JobRef | Iterable[JobRef] = (),
        after_failure: JobRef | Iterable[JobRef] = (),
        begin: When | None = None,
        retries: int = 0,
        signal: str | None = None,
        output: str | os.PathLike[str] | None = None,
        error: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        directory: str | os.PathLike[str] | None = None,
        request_id: str | None = None,
    ) -> JobInfo:
        """As `muster submit`. A list is run as it is, and text by `/bin/sh -c`. `env` is added to this process's."""
        resources = {}
        for key, kind, amount in (("cpu", VCORE, cpu), ("memory", MEMORY, memory), ("gpu", GPU, gpu)):
            if amount is not None:
                with _about(key):
                    resources[kind] = parse_need(kind, _plain(amount))
                    if isinstance(amount, float) and amount and not resources[kind]:
                        raise MusterError(f"{amount} is too little: the least is 0.001")
        words = ["/bin/sh", "-c", command] if isinstance(command, str) else list(map(_plain, command))
        fields: dict[str, Any] = {
            "groups": [{"command": words, "count": gang, "resources": resources, "env": dict(env or {})}],
            "directory": os.path.join(working_directory(), directory) if directory else working_directory(),
            "name": name,
            "queue": queue,
            "priority": priority,
            "retries": retries,
            "after": _words(after),
            "after_any": _words(after_any),
            "after_failure": _words(after_failure),
        }
        settings = {
            "time_limit": _span_text(time_limit),
            "grace": _span_text(grace),
            "array": array if array is None or isinstance(array, str) else _array_text(array),
            "begin": begin,
            "signal": signal,
            "output": output,
            "error": error,
        }
        for key, value in settings.items():
            if value is not None:
                with _about(key):
                    fields |= read_setting(key, _plain(value))
        try:
            spec = msgspec.convert(fields, JobSpec)
        except msgspec.ValidationError as wrong:
            raise MusterError(f"an argument has the wrong type: {wrong}") from None
        return self._submit(spec, request_id)

    def submit_file(
        self, path: str | os.PathLike[str], *, name: str | None = None, request_id: str | None = None
    ) -> JobInfo:
        """The job in a YAML file. `name` overrides the file's."""
        from ..managers.local.job_file import read_job_file

        return self._submit(read_job_file(Path(path), working_directory(), name), request_id)

    def show(self, job: JobRef) -> JobDetails:
        """As it stands now, with its attempts."""
        return _record(self._calls.details(_word(job)), JobDetails)

    def jobs(
        self,
        *jobs: JobRef,
        user: str | Iterable[str] = (),
        queue: str | Iterable[str] = (),
        status: str | Iterable[str] = (),
        since: When | None = None,
        until: When | None = None,
        elements: bool = False,
    ) -> list[JobInfo]:
        """As `muster jobs --all`. An array is one entry, unless `elements`."""
        statuses = [check_status(each) for each in _several(status)]
        among = JobQuery(_several(user), _several(queue), statuses, _past("since", since), _past("until", until))
        return [_record(each, JobInfo) for each in self._calls.select(_words(jobs), among, elements)]

    def wait(self, job: JobRef, timeout: float | None = None) -> JobInfo:
        """Returns once it has ended, however it ended, or raises `WaitTimeout` after `timeout` seconds."""
        found = self._calls.until_ended(self._calls.find(_word(job)), math.inf if timeout is None else timeout)
        if not found["ended_at"]:
            raise WaitTimeout(_record(found, JobInfo))
        return _record(found, JobInfo)

    def output(self, job: JobRef, rank: int = 0) -> str:
        """What one member has written so far. Bytes that are not UTF-8 are replaced."""
        return "".join(self._text(job, rank, follow=False))

    def follow(self, job: JobRef, rank: int = 0) -> Iterator[str]:
        """The same in pieces, as they are written, until the job ends."""
        return self._text(job, rank, follow=True)

    def cancel(self, job: JobRef) -> JobInfo:
        """Returns once it has ended."""
        [found] = self._calls.cancel([lasting_word(self._calls.find(_word(job)))])
        return _record(self._calls.until_ended(found), JobInfo)

    def requeue(self, job: JobRef) -> JobInfo:
        """Runs it again. Of a whole array, only the elements that ended without success."""
        [found] = self._calls.requeue([lasting_word(self._calls.find(_word(job)))])
        return _record(found, JobInfo)

    def _submit(self, spec: JobSpec, request_id: str | None) -> JobInfo:
        return _record(self._calls.submit(with_surroundings(spec, _log.warning), request_id), JobInfo)

    def _text(self, job: JobRef, rank: int, follow: bool) -> Iterator[str]:
        found = self._calls.find(_word(job))
        if is_array(found):
            raise MusterError(f"job {found['name']} is an array: `jobs(job, elements=True)` gives its elements")
        return codecs.iterdecode((data for _, data in self._calls.output(found, [rank], follow)), "utf-8", "replace")


def _record(job: Description, kind: type[_Record]) -> _Record:
    return msgspec.convert(numbered(job), kind)


def _word(job: JobRef) -> str:
    if isinstance(job, JobInfo):
        return lasting_word(msgspec.structs.asdict(job))
    if isinstance(job, bool) or not isinstance(job, int | str):
        raise MusterError(f"{quoted(repr(job))} is not a job: give a JobInfo, a number or a name")
    return f"#{job}" if isinstance(job, int) else job


def _words(jobs: JobRef | Iterable[JobRef]) -> list[str]:
    return [_word(job) for job in _several(jobs)]


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _plain(value: object) -> str:
    """As it would be typed."""
    if isinstance(value, datetime):
        return format_time(round(value.timestamp() * 1000))
    if isinstance(value, float):
        return f"{value:.3f}".removesuffix(".000")
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def _span_text(span: Span | None) -> str | None:
    if span is None or isinstance(span, str):
        return span
    return f"{span.total_seconds() if isinstance(span, timedelta) else span:f}s"


def _array_text(indexes: Iterable[int]) -> str:
    if isinstance(indexes, range) and len(indexes) > 1 and indexes.step > 0:
        return f"{indexes[0]}-{indexes[-1]}" + (f":{indexes.step}" if indexes.step > 1 else "")
    if not isinstance(indexes, Iterable):
        raise MusterError('array: give its indexes, such as range(200) or "0-199%8"')
    return ",".join(map(str, indexes))


def _past(key: str, when: When | None) -> str | None:
    with _about(key):
        return None if when is None else format_time(time_past(_plain(when), round(time.time() * 1000)))


@contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except MusterError as error:
        raise MusterError(naming(key, error)) from None
