"""What a run's supervisor is told: the fields of `supervisor.plan.LaunchPlan`."""

import math
import os
from typing import Any

from ...events.resources import MEMORY, VCORE
from ...store.files import PARTIAL_SUFFIX
from ...store.spool_files import checksum_seed
from . import descriptors
from .batch_terms import BatchTerms
from .environment import Grant, Launched, batch_variables, inheritable, member_variables, shared_variables
from .output import files_of, share_of
from .output_patterns import Symbols, batch_symbols, expand, symbols_of
from .spec import MAX_GRACE_SECONDS, JobSpec, signal_number
from .spool import LIMIT, JobFolder, Ticket
from .supervisor.plan import MemberPlan
from .supervisor.step_line import STEPS_VARIABLE


class RunPlanner:
    def __init__(self, folder: JobFolder, attempt: int, grant: Grant, steps_name: str) -> None:
        """The grant has the mark that the processes are to carry."""
        self._folder, self._attempt, self._grant, self._steps_name = folder, attempt, grant, steps_name

    def plan(self, ticket: Ticket, spec: JobSpec, element: Launched) -> dict[str, Any]:
        plan = self._common(ticket, spec, element)
        if spec.batch is None:
            return plan | {"members": self._members(ticket, spec, element)}
        return plan | self._of_batch(ticket, spec, spec.batch, element, plan["env"])

    def _common(self, ticket: Ticket, spec: JobSpec, element: Launched) -> dict[str, Any]:
        who = ticket.submitter
        # Python holds back what it writes to a file, and loses it to TERM.
        unbuffered = {} if spec.terminal else {"PYTHONUNBUFFERED": "1"}
        return {
            "job_id": ticket.id,
            "started_file": str(self._folder.run_file(self._attempt, "started")),
            "ended_file": str(self._folder.run_file(self._attempt, "ended")),
            "ending_room": str(self._folder.run_file(self._attempt, f"ended{PARTIAL_SUFFIX}")),
            "checksum_seed": checksum_seed(self._folder.run_file(self._attempt, "ended")),
            "open_files": descriptors.ORIGINAL_LIMIT,
            # If a service that was root comes back as a plain user, another's job must fail, not run as that user.
            "user": [who.uid, who.gids[0], *who.gids] if os.geteuid() == 0 or who.uid != os.geteuid() else None,
            "directory": spec.directory,
            "umask": spec.umask,
            "granted_at": self._grant.at,
            "time_limit": spec.time_limit_seconds,
            "limit_file": str(self._folder.path / LIMIT),
            "limit_seed": checksum_seed(self._folder.path / LIMIT),
            "grace": spec.grace_seconds,
            "output_share": share_of(len(spec.members)),
            "signal": signal_number(spec.signal) if spec.signal else 0,
            "signal_lead": spec.signal_seconds,
            # Or a job could keep its room from a preemptor for hours.
            "preemption_lead": min(spec.signal_seconds, MAX_GRACE_SECONDS),
            "terminal": spec.terminal,
            "cgroup": None,
            "env": unbuffered | shared_variables(ticket, spec, self._attempt, ticket.number, element.index),
        }

    def _members(self, ticket: Ticket, spec: JobSpec, element: Launched) -> list[MemberPlan]:
        own = member_variables(spec, self._grant)
        return [
            (
                list(group.command),
                own[rank],
                str(self._folder.output_file(rank)),
                *files_of(spec, symbols_for(ticket, element.number, element.index, rank), self._attempt),
            )
            for rank, group in enumerate(spec.members)
        ]

    def _of_batch(
        self, ticket: Ticket, spec: JobSpec, terms: BatchTerms, element: Launched, shared: dict[str, str]
    ) -> dict[str, Any]:
        [member], grant = spec.members, self._grant
        command = [member.command[0] if terms.script is None else str(self._folder.script_copy), *member.command[1:]]
        symbols = symbols_for(ticket, element.number, element.index)
        env = shared | inheritable(member.env) | {STEPS_VARIABLE: self._steps_name}
        room = math.ceil(member.need.get(VCORE, 0) / 1000), member.need.get(MEMORY, 0), list(grant.gpus[0])
        return {
            "members": [(command, {}, str(self._folder.output_file(0)), *files_of(spec, symbols, self._attempt))],
            "env": batch_variables(env, terms, ticket, element, self._attempt, grant, spec.time_limit_seconds),
            "steps": (self._steps_name, str(self._folder.steps_file(self._attempt)), *room),
            "script": terms.script,
            "input": expand(terms.input, symbols),
            "signal_target": terms.signal_target,
            "pid_variables": tuple(name for name, fact in terms.variables.items() if fact == "pid"),
        }


def symbols_for(ticket: Ticket, number: int, index: int | None, rank: int = 0) -> Symbols:
    """`number` is the element's."""
    spec, user = ticket.spec, ticket.submitter.user
    if spec.batch is None:
        return symbols_of(spec.name or spec.title, user, ticket.number, index, rank)
    return batch_symbols(spec.title or spec.name, user, number, ticket.number, index)
