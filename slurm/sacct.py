"""`sacct`: list jobs and their steps, ended ones too."""

from __future__ import annotations

import binascii
import os
import time

from ..events.errors import quoted
from .arguments import Options, Syntax, no_operands
from .hostlists import names_host
from .indexes import JobWord, job_words, service_words
from .link import Link
from .messages import SlurmError, print_lines, printable
from .moments import parse_moment
from .rows import (
    ELIGIBLE_FIELDS,
    ID_FIELDS,
    eligible,
    fetch,
    fold,
    in_partitions,
    is_named,
    job_id,
    label,
    never_ran,
    own_user,
    start_of,
    statuses_named,
    steps_named,
    user_named,
)
from .sacct_fields import ACCOUNT_FIELDS, CUT, MARKED, AccountField
from .values import UNITS, WIDEST_COLUMN, is_number, minutes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .rows import Row

SYNTAX = Syntax(
    "sacct [OPTION...]",
    """A,accounts= X,allocations a,allusers B,batch-script b,brief delimiter= D,duplicates E,endtime= o,format|fields=
    g,group|gid= h,help e,helpformat j,jobs= l,long name= I,ncpus= i,nnodes= noconvert N,nodelist= n,noheader
    p,parsable P,parsable2 r,partition= q,qos= S,starttime= s,state= K,timelimit-max= k,timelimit-min= T,truncate
    units= u,user|uid= W,wckeys=""",
    "L,allclusters M,clusters= federation local use-local-uid v,verbose whole-hetjob?",
    {
        "use `muster jobs --json`": "json yaml",
        "that is not recorded": "x,associations= c,completion C,constraints= env-vars f,file= F,flags= R,reason=",
    },
)
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = """JobID JobIDRaw JobName Partition MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize MaxRSS MaxRSSNode MaxRSSTask
    AveRSS MaxPages MaxPagesNode MaxPagesTask AvePages MinCPU MinCPUNode MinCPUTask AveCPU NTasks AllocCPUS Elapsed
    State ExitCode AveCPUFreq ReqCPUFreqMin ReqCPUFreqMax ReqCPUFreqGov ReqMem ConsumedEnergy MaxDiskRead
    MaxDiskReadNode MaxDiskReadTask AveDiskRead MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask AveDiskWrite ReqTRES
    AllocTRES TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin TRESUsageInMinNode
    TRESUsageInMinTask TRESUsageInTot TRESUsageOutMax TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutAve
    TRESUsageOutTot"""
_FILTERED_BY = f"{ELIGIBLE_FIELDS} started ended queue notes cpus limit gid group"

Columns = list[tuple[AccountField, int]]


def main(arguments: list[str]) -> int:
    options, operands = SYNTAX.read(arguments)
    no_operands(operands)
    if "helpformat" in options:
        names = [field.name.ljust(20) for field in ACCOUNT_FIELDS]
        print_lines(["".join(names[at : at + 4]) for at in range(0, len(names), 4)])
        return 0
    words, columns, unit = job_words([text for name, text in options.given if name == "jobs"]), _columns(options), ""
    if options.keys() & {"units", "noconvert"} and (unit := options.get("units", "M").upper()) not in list(UNITS):
        raise SlurmError(f"--units: {quoted(options['units'])} is not one of {', '.join(UNITS)}")
    if "batch-script" in options:
        return _print_scripts(options, words)
    needs = " ".join([*(field.needs for field, _ in columns), "steps" * ("allocations" not in options)])
    window, rows = _window(options, bool(words)), []
    for job in _jobs(options, words, needs, window):
        job["unit"] = unit
        if "allocations" in options or not any(word.step and is_named(job, word) for word in words):
            rows.append(job)
        rows += [] if "allocations" in options else steps_named(job, words)
    if "truncate" in options:
        rows = [_truncated(row, *window) for row in rows]
    print_lines(_lines(options, columns, rows))
    return 0


def _columns(options: Options) -> Columns:
    words = options.gathered("format") + _BRIEF.split(",") * ("brief" in options) + _LONG.split() * ("long" in options)
    columns: Columns = []
    for word in words or (os.environ.get("SACCT_FORMAT") or _DEFAULT).split(","):
        name, has_width, width = word.strip().lower().partition("%")
        fields = [field for field in ACCOUNT_FIELDS if field.name.lower().startswith(name)][:1]
        fields = ACCOUNT_FIELDS if name == "all" else fields
        if not (name and fields) or (has_width and not is_number(width.removeprefix("-"))):
            raise SlurmError(f"{quoted(word)} is not a field: `sacct --helpformat` lists them, and %20 sets a width")
        chosen = max(min(int(width or 0), WIDEST_COLUMN), -WIDEST_COLUMN)
        columns += [(field, chosen or field.width) for field in fields]
    return columns


def _window(options: Options, by_id: bool) -> tuple[int, int | None]:
    """In seconds. None is now, by the service's clock."""
    since, until = (
        parse_moment(f"--{name}", options[name], ahead=False) if name in options else None
        for name in ("starttime", "endtime")
    )
    if "state" in options and "endtime" not in options:
        until = since
    if since is None:
        since = 0 if by_id else int(time.time()) if "state" in options else parse_moment("", "today", ahead=False)
    if (time.time() if until is None else until) < since:
        raise SlurmError("--endtime is before --starttime: unless they are given, they are now and midnight")
    return since, until


def _jobs(options: Options, words: list[JobWord], needs: str, window: tuple[int, int | None]) -> list[Row]:
    statuses, users = statuses_named(options.gathered("state")), list(map(user_named, options.gathered("user")))
    everybody = "allusers" in options or (not users and (words or os.getuid() == 0))
    tests = _tests(options)
    since, until = window
    rows = fetch(
        Link(),
        f"{needs} {ID_FIELDS} {_FILTERED_BY}",
        jobs=service_words(words),
        users=[] if everybody else users or [own_user()],
        titles=options.gathered("name"),
        since=since * 1000,
        until=None if until is None else until * 1000 + 999,
        attempts="duplicates" in options,
        past=True,
    )
    if "state" in options:
        tests.append(lambda row: any(_was(row, status, since, until or row["now"] // 1000) for status in statuses))
    elif not words:
        tests.append(lambda row: 0 < eligible(row) <= (until or row["now"] // 1000))
    rows = [row for row in rows if all(test(row) for test in tests)]
    if any(word.indexes for word in words):
        return rows
    return fold(rows, never_ran)


def _was(row: Row, status: str, since: int, until: int) -> bool:
    """Whether it was in that state at some time in the window."""
    if status == "queued":
        return 0 < eligible(row) <= until and (not start_of(row) or start_of(row) > max(since, eligible(row)))
    if status == "running":
        return bool(row["started"]) and start_of(row) <= until and (not row["ended"] or row["ended"] // 1000 > since)
    return bool(row["status"] == status and since <= row["ended"] // 1000 <= until)


def _tests(options: Options) -> list[Callable[[Row], object]]:
    def labelled(option: str, name: str) -> Callable[[Row], bool]:
        return lambda row: label(row, name).lower() in map(str.lower, options.gathered(option))

    cpus, nodes = (_span_of(name, options.get(name, "0")) for name in ("ncpus", "nnodes"))
    least = minutes(options.get("timelimit-min", "0"), "--timelimit-min")
    most = minutes(options.get("timelimit-max", str(least)), "--timelimit-max")
    tests: dict[str, Callable[[Row], object]] = {
        "accounts": labelled("accounts", "account"),
        "qos": labelled("qos", "qos"),
        "wckeys": labelled("wckeys", "wckey"),
        "partition": lambda row: in_partitions(row["queue"], options.gathered("partition")),
        "group": lambda row: {row["group"], str(row["gid"])} & set(options.gathered("group")),
        "nodelist": lambda row: row["started"] and any(names_host(options["nodelist"], row["host"])),
        "ncpus": lambda row: row["cpus"] in cpus,
        "nnodes": lambda row: 1 in nodes,
        "timelimit-min": lambda row: least * 60 <= row["limit"] <= most * 60,
    }
    return [test for name, test in tests.items() if name in options]


def _span_of(name: str, text: str) -> range:
    ends = text.split("-")
    if len(ends) > 2 or not all(map(is_number, ends)):
        raise SlurmError(f"--{name}: {quoted(text)} is not a number, or a range such as 2-8")
    return range(int(ends[0]), int(ends[-1]) + 1)


def _truncated(row: Row, since: int, until: int | None) -> Row:
    last = row["now"] if until is None else min(until * 1000, row["now"])
    if not row["started"]:
        return row
    return {**row, "started": min(max(row["started"], since * 1000), last), "ended": min(row["ended"] or last, last)}


def _lines(options: Options, columns: Columns, rows: list[Row]) -> list[str]:
    header = [] if "noheader" in options else [[field.name for field, _ in columns]]
    table = [[str(field.value(row)) for field, _ in columns] for row in rows]
    if options.keys() & {"parsable", "parsable2"}:
        delimiter = options.get("delimiter", "|")
        return [delimiter.join(cells) + delimiter * ("parsable2" not in options) for cells in header + table]
    rule = [["-" * abs(width) for _, width in columns] for _ in header]
    return [
        "".join(
            _cell(text, width, CUT if place < len(header) else field.fit) + " "
            for text, (field, width) in zip(cells, columns, strict=True)
        )
        for place, cells in enumerate(header + rule + table)
    ]


def _cell(text: str, width: int, fit: str) -> str:
    if len(text) > abs(width) and fit in (MARKED, CUT):
        text = text[: abs(width)] if fit == CUT else text[: abs(width) - 1] + "+"
    return text.rjust(width) if width > 0 else text.ljust(-width)


def _print_scripts(options: Options, words: list[JobWord]) -> int:
    if not words:
        raise SlurmError("--batch-script needs --jobs")
    for row in _jobs(options, words, "script", _window(options, by_id=True)):
        text = binascii.a2b_base64(row["script"]).decode(errors="backslashreplace") if row["script"] else "NONE\n"
        lines = ["\t".join(map(printable, line.split("\t"))) for line in text.split("\n")]
        print_lines([f"Batch Script for {job_id(row)}", "-" * 80, *lines])
    return 0
