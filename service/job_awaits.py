"""What a job's dependencies come to, once their words are looked up."""

from collections.abc import Sequence

from aiohttp import web

from ..events.commands import Dependency, DependencyKind
from ..managers.local import steps
from ..managers.local.batch_terms import AwaitedWord
from ..managers.local.spec import JobSpec
from .job_words import NamedJob, job_named
from .web import RUNTIME, ApiError


async def awaited_by(request: web.Request, spec: JobSpec) -> tuple[list[Dependency], str]:
    """Its dependencies, and why they can never be met, if that is known already."""
    if spec.batch is not None:
        return await dependencies_of(request, spec.batch.awaits, spec.batch.either)
    after, ended = [], {}
    for words, on in (
        (spec.after, DependencyKind.SUCCESS),
        (spec.after_any, DependencyKind.ANY),
        (spec.after_failure, DependencyKind.FAILURE),
    ):
        for word in words:
            named = await _awaited(request, word, spec.name)
            after.append(Dependency(named.job.number, on, named.index))
            if end := named.standing(request.app[RUNTIME].state).result:
                ended[after[-1]] = end.status
    return list(dict.fromkeys(after)), steps.left_to_await(after, ended, either=False)[1]


async def dependencies_of(
    request: web.Request, awaits: Sequence[AwaitedWord], either: bool
) -> tuple[list[Dependency], str]:
    """Only those on jobs that the scheduler has forgotten are judged here."""
    after, forgotten = [], {}
    for each in awaits:
        if not each.job:
            after.append(Dependency(0, each.on))
            continue
        named, state = await _awaited(request, each.job), request.app[RUNTIME].state
        after.append(Dependency(named.job.number, each.on, named.index, round(each.delay_seconds * 1000)))
        if named.job.number not in state.jobs and (end := named.standing(state).result):
            forgotten[after[-1]] = end.status
    return steps.left_to_await(dict.fromkeys(after), forgotten, either)


async def _awaited(request: web.Request, word: str, own_name: str = "") -> NamedJob:
    try:
        named = await job_named(request, word, unknown_status=400)
    except ApiError as error:
        if word != own_name:
            raise
        raise ApiError(error.status, f"job {word} cannot wait for itself: that is a cycle") from None
    if word == own_name and named.job.result is None:
        raise ApiError(400, f"job {word} cannot wait for an unfinished job of its own name: use another name")
    return named
