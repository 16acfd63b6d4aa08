"""`sinfo`: show the partitions and the node."""

from __future__ import annotations

from ..events.errors import quoted
from .arguments import Options, Syntax, no_operands
from .hostlists import names_host
from .layouts import FieldTable, ListedField, ListingLayout, show, sort_keys, sort_rows
from .link import Link
from .machine import describe_machine
from .messages import CLUSTER, SLURM_RELEASE, SlurmError, print_lines
from .rows import in_partitions
from .values import MIB, short_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .rows import Row

SYNTAX = Syntax(
    "sinfo [OPTION...]",
    """d,dead o,format= O,Format= help i,iterate= R,list-reasons l,long N,Node n,nodes= h,noheader p,partition=
    T,reservation S,sort= t,states= s,summarize""",
    "a,all M,clusters= e,exact federation hide local noconvert r,responding v,verbose",
    {"use `muster nodes --json`": "json yaml"},
)
_VARIABLES = {"SINFO_FORMAT": "format", "SINFO_PARTITION": "partition", "SINFO_SORT": "sort"}
_FORMATS = {
    "summarize": "%#P %.5a %.10l %.16F %N",
    "list-reasons long": "%20E %12U %19H %6t %N",
    "list-reasons": "%20E %9u %19H %N",
    "Node long": "%#N %.6D %#P %.11T %.4c %.8z %.6m %.8d %.6w %.8f %20E",
    "Node": "%#N %.6D %#P %6t",
    "long": "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    "": "%#P %.5a %.10l %.6D %.6t %N",
}
_SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "drained": "drain", "draining": "drng"}
# Filters may name these, though the node is never in one.
_OTHER_STATES = """cloud comp completing down fail future futr maint no_respond npc perfctrs planned power_down
    powered_down powering_down powering_up reboot reserved resv unk unknown"""
_NO_NODE = {"host": "", "state": "n/a", "cpus": 0, "busy": 0, "memory": 0, "memory_used": 0, "gres": "(null)"}


def _nodes(row: Row) -> str:
    """Allocated, idle, other and all."""
    counts = [row["state"] in ("allocated", "mixed", "draining"), row["state"] == "idle", row["state"] == "drained"]
    return "/".join(str(int(count)) for count in (*counts, sum(counts)))


def _cpus(row: Row) -> str:
    idle = 0 if row["state"].startswith("drain") else row["cpus"] - row["busy"]
    return f"{row['busy']}/{idle}/{row['cpus'] - row['busy'] - idle}/{row['cpus']}"


def _own(names: str, header: str, key: str) -> ListedField:
    return ListedField(names, header, "", lambda row: row[key])


def _limit(names: str, header: str, key: str, none: str) -> ListedField:
    return ListedField(names, header, "", lambda row: short_span(int(row[key])) if row[key] else none)


_FIELDS = FieldTable(
    ListedField("P partition", "PARTITION", "", lambda row: row["name"] + "*" * row["default"]),
    ListedField("a available", "AVAIL", "", lambda row: "down" if row["paused"] else "up"),
    ListedField("t statecompact", "STATE", "", lambda row: _SHORT_STATES.get(row["state"], row["state"])),
    ListedField("D nodes", "NODES", "", lambda row: int(bool(row["host"]))),
    ListedField("A nodeai", "NODES(A/I)", "", lambda row: _nodes(row)[:3]),
    ListedField("F nodeaiot", "NODES(A/I/O/T)", "", _nodes),
    ListedField("C cpusstate", "CPUS(A/I/O/T)", "", _cpus),
    ListedField("z socketcorethread", "S:C:T", "", lambda row: f"1:{row['cpus']}:1"),
    ListedField("m memory", "MEMORY", "", lambda row: row["memory"] // MIB),
    ListedField("allocmem", "ALLOCMEM", "", lambda row: row["memory_used"] // MIB),
    _limit("l time", "TIMELIMIT", "limit", "infinite"),
    _limit("L defaulttime", "DEFAULTTIME", "default_limit", "n/a"),
    _own("R partitionname", "PARTITION", "name"),
    _own("T statelong", "STATE", "state"),
    _own("statecomplete", "STATECOMPLETE", "state"),
    _own("E reason", "REASON", "reason"),
    _own("c cpus", "CPUS", "cpus"),
    _own("Y cores", "CORES", "cpus"),
    _own("G gres", "GRES", "gres"),
    _own("gresused", "GRES_USED", "gres_used"),
    _own("N nodelist", "NODELIST", "host"),
    _own("n nodehost", "HOSTNAMES", "host"),
    _own("o nodeaddr", "NODE_ADDR", "host"),
    _own("e freemem", "FREE_MEM", "free"),
    _own("O cpusload", "CPU_LOAD", "load"),
    *(
        ListedField(names, header, "", value)
        for names, header, value in (
            ("b features_act", "ACTIVE_FEATURES", "(null)"),
            ("f features", "AVAIL_FEATURES", "(null)"),
            ("B maxcpuspernode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
            ("d disk", "TMP_DISK", "0"),
            ("g groups", "GROUPS", "all"),
            ("h oversubscribe", "OVERSUBSCRIBE", "NO"),
            ("H timestamp", "TIMESTAMP", "Unknown"),
            ("I priorityjobfactor", "PRIO_JOB_FACTOR", "1"),
            ("p prioritytier priority", "PRIO_TIER", "1"),
            ("M preemptmode", "PREEMPT_MODE", "REQUEUE"),
            ("r root", "ROOT", "no"),
            ("s size", "JOB_SIZE", "1-infinite"),
            ("S allocnodes", "ALLOCNODES", "all"),
            ("u user", "USER", "Unknown"),
            ("U userlong", "USER", "Unknown"),
            ("v version", "VERSION", SLURM_RELEASE),
            ("V cluster", "CLUSTER", CLUSTER),
            ("w weight", "WEIGHT", "1"),
            ("X sockets", "SOCKETS", "1"),
            ("Z threads", "THREADS", "1"),
        )
    ),
)
_OF_PARTITIONS = {_FIELDS[letter].header for letter in "PalL"}


def main(arguments: list[str]) -> int:
    options, operands = SYNTAX.read(arguments, _VARIABLES)
    no_operands(operands)
    if "reservation" in options:
        print_lines(["No reservations in the system"])
        return 0
    default = next(form for names, form in _FORMATS.items() if options.keys() >= set(names.split()))
    layout, keys, link = ListingLayout(_FIELDS, options, default), sort_keys(_FIELDS, options.get("sort", "")), Link()

    def listing() -> list[str]:
        node, partitions = describe_machine(link)
        if names := options.listed("partition"):
            partitions = [each for each in partitions if in_partitions(each["queue"], names)]
        by_partition = not _OF_PARTITIONS.isdisjoint(layout.headers)
        if not _is_wanted(node, options):
            node |= _NO_NODE
            if "PARTITION" not in layout.headers or options.keys() & {"Node", "list-reasons"}:
                partitions = []
        rows = [node | each for each in (partitions if by_partition or "Node" in options else partitions[:1])]
        sort_rows(rows, keys)
        return layout.lines(rows, "noheader" not in options)

    show(options, listing)
    return 0


def _is_wanted(node: Row, options: Options) -> bool:
    states = options.get("states", "drain" * ("list-reasons" in options)).lower().replace("&", ",").split(",")
    known = {"", "all", "idle", *_SHORT_STATES, *_SHORT_STATES.values(), *_OTHER_STATES.split()}
    if unknown := set(states) - known:
        raise SlurmError(f"{quoted(unknown.pop())} is not a node's state: use one such as idle, mix, alloc or drain")
    state = node["state"]
    names = {
        "",
        "all",
        state,
        _SHORT_STATES.get(state),
        *{"mixed": ["alloc", "allocated"], "draining": ["drain"]}.get(state, []),
    }
    named = any(names_host(options.get("nodes") or node["host"], node["host"]))
    return named and "dead" not in options and not names.isdisjoint(states)
