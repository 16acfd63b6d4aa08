"""`squeue`: list jobs, or their steps."""

from __future__ import annotations

from .arguments import Options, Syntax, no_operands
from .hostlists import names_host
from .indexes import JobWord, job_words, service_words
from .layouts import ListingLayout, show, sort_keys, sort_rows
from .link import Link
from .messages import SlurmError, say
from .rows import (
    ID_FIELDS,
    REMEMBERED_SECONDS,
    STATES,
    UNFINISHED,
    fetch,
    fold,
    in_partitions,
    is_held,
    label,
    never_ran,
    own_user,
    require_known,
    running_steps,
    statuses_named,
    user_named,
)
from .squeue_fields import JOB_FIELDS, STEP_FIELDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .rows import Row

SYNTAX = Syntax(
    "squeue [OPTION...]",
    """A,account|accounts= r,array o,format= O,Format= help i,iterate= j,jobs? l,long me n,name|names=
    w,nodelist|nodes= h,noheader p,partition|partitions= q,qos= S,sort= start t,states= s,steps? u,user|users=""",
    "a,all array-unique M,clusters= federation hide local noconvert only-job-state P,priority sibling v,verbose",
    {"use `muster jobs --json`": "json yaml", "there are none here": "L,licenses= R,reservation="},
)
_VARIABLES = {
    f"SQUEUE_{ending}": name
    for ending, name in {
        "ACCOUNT": "account",
        "ARRAY": "array",
        "FORMAT": "format",
        "FORMAT2": "Format",
        "NAMES": "name",
        "PARTITION": "partition",
        "QOS": "qos",
        "SORT": "sort",
        "STATES": "states",
        "USERS": "user",
    }.items()
}
_FORMATS = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}
_FILTERED_BY = {"name": "title", "partition": "queue", "account": "notes", "qos": "notes", "nodelist": "started"}


def main(arguments: list[str]) -> int:
    options, operands = SYNTAX.read(arguments, _VARIABLES)
    ids = options.get("jobs") or options.get("steps")
    if not ids and operands and options.keys() & {"jobs", "steps"}:  # Their value may follow a space.
        ids = operands.pop(0)
    no_operands(operands)
    words, link = job_words([ids or ""]), Link()
    fields = STEP_FIELDS if "steps" in options else JOB_FIELDS
    layout = ListingLayout(
        fields, options, next(form for name, form in _FORMATS.items() if name in options or not name)
    )
    keys = sort_keys(
        fields, options.get("sort", "P,i" if "steps" in options else "S" * ("start" in options) or "P,t,-p")
    )
    needs = " ".join([layout.needs, *(field.needs for field, _ in keys)])

    def listing() -> list[str]:
        rows = _steps(link, options, words, needs) if "steps" in options else _jobs(link, options, words, needs)
        sort_rows(rows, keys)
        return layout.lines(rows, "noheader" not in options)

    show(options, listing)
    return 0


def _jobs(link: Link, options: Options, words: list[JobWord], needs: str) -> list[Row]:
    statuses, users = _statuses(options), _users(options)
    needs = " ".join([needs, ID_FIELDS, "status reason started", *(_FILTERED_BY.get(name, "") for name in options)])
    rows = fetch(
        link,
        needs,
        jobs=service_words(words),
        users=users or [],
        statuses=statuses,
        ended_within=0 if set(statuses) <= set(UNFINISHED) else REMEMBERED_SECONDS,
        unfold="array" in options,
    )
    if not rows and len(words) == 1:
        require_known(link, words[0].number)
    if not statuses or users == []:
        return []
    if "array" not in options and any(each.indexes for each in words):
        rows = fold(rows, lambda row: row["status"] == "queued", least=2)
    elif "array" not in options and "cancelled" in statuses:
        rows = fold(rows, never_ran)
    rows = _filtered(rows, options)
    return [row for row in rows if not is_held(row)] + [row for row in _newest_first(rows) if is_held(row)]


def _newest_first(rows: list[Row]) -> list[Row]:
    """As Slurm lists held jobs."""
    return sorted(rows, key=lambda row: -(row["array"] or row["number"]))


def _steps(link: Link, options: Options, words: list[JobWord], needs: str) -> list[Row]:
    return running_steps(_jobs(link, options, words, f"{needs} steps"), words)


def _statuses(options: Options) -> list[str]:
    if not (words := options.listed("states")):
        return ["queued"] if "start" in options else list(UNFINISHED)
    return list(STATES) if "all" in map(str.lower, words) else statuses_named(words)


def _users(options: Options) -> list[str] | None:
    """None is everybody. As in Slurm, one who does not exist has no jobs."""
    if "me" in options:
        return [own_user()]
    users = []
    for word in options.listed("user"):
        try:
            users.append(user_named(word))
        except SlurmError as error:
            say(f"error: {error}")
    return users if options.listed("user") else None


def _filtered(rows: list[Row], options: Options) -> list[Row]:
    if names := {name.lower() for name in options.listed("name")}:
        rows = [row for row in rows if row["title"].lower() in names]
    if partitions := options.listed("partition"):
        rows = [row for row in rows if in_partitions(row["queue"], partitions)]
    for name in ("account", "qos"):
        if wanted := {word.lower() for word in options.listed(name)}:
            rows = [row for row in rows if label(row, name).lower() in wanted]
    if hosts := options.get("nodelist"):
        rows = [row for row in rows if row["started"] and any(names_host(hosts, row["host"]))]
    return rows
