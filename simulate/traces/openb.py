"""Alibaba's openb lists of pods and nodes (cluster-trace-gpu-v2023)."""

from pathlib import Path

from ...events.commands import AddNode
from ...events.config import PRODUCT_LABEL
from ...events.constraints import Constraints, NodeTerm, Operator, Requirement
from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MAX_AMOUNT, MEMORY, VCORE, Resources, nonzero
from .rows import (
    NEVER_STARTED,
    NO_RUN_TIME,
    NO_SIZE,
    NO_SUBMIT_TIME,
    NOT_ENDED,
    UNDATED_START,
    Row,
    Trace,
    gpus_of,
    outcome_named,
)
from .text import Cells, Table, naming
from .values import MEBIBYTE, SECOND, number, whole_number

POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time", "scheduled_time")
NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu")
MODEL_LABEL = "gpu-model"


def read_pods(table: Table, share_gpus: bool = False) -> Trace:
    trace = Trace("openb")
    parts_of_gpus = 0
    for cells in table.rows():
        row = _pod(cells)
        trace.add(row)
        if isinstance(row, Row) and 0 < (milli := cells.read("gpu_milli", number) or 0) < 1000:
            if not share_gpus:
                parts_of_gpus += 1
            elif row.resources.get(GPU) == 1:
                row.resources[GPU] = gpus_of(milli / 1000, may_share=True)
    if parts_of_gpus:
        trace.notes.append(
            f"Pods that ask for part of a GPU ({parts_of_gpus:,}) take a whole one, as on Kubernetes without sharing."
            " With --share-gpus they share."
        )
    return trace


def read_nodes(path: Path) -> list[AddNode]:
    nodes: dict[str, AddNode] = {}
    with naming(path):
        table = Table.find(path, NODE_COLUMNS)
        if table is None:
            raise MusterError(f"is not a list of nodes: it needs a header with the columns {', '.join(NODE_COLUMNS)}")
        for cells in table.rows():
            name, model = cells.text("sn"), cells.text("model")
            if not name or name in nodes:
                raise MusterError(f"line {cells.line}, sn: {quoted(name)} is empty or taken: each node needs its own")
            labels = dict.fromkeys((MODEL_LABEL, PRODUCT_LABEL), model) if model else {}
            nodes[name] = AddNode(name, _resources(cells, "gpu"), labels)
        if not nodes:
            raise MusterError("lists no nodes")
    return list(nodes.values())


def _pod(cells: Cells) -> Row | str:
    created, scheduled, deleted = (cells.read(f"{step}_time", number) for step in ("creation", "scheduled", "deletion"))
    resources = _resources(cells, "num_gpu")
    if created is None:
        return NO_SUBMIT_TIME
    if scheduled is None:
        return NEVER_STARTED
    if deleted is None:
        return NOT_ENDED
    if deleted < scheduled:
        return NO_RUN_TIME
    if not resources:
        return NO_SIZE
    return Row(
        id=cells.text("name") or f"line-{cells.line}",
        submit=UNDATED_START + round(created * SECOND),
        run_ms=round((deleted - scheduled) * SECOND),
        resources=resources,
        gang=False,
        outcome=outcome_named(cells.text("pod_phase")),
        constraints=_on_models(cells.text("gpu_spec")),
    )


def _resources(cells: Cells, gpu_column: str) -> Resources:
    cpu, memory, gpus = (cells.read(column, _amount) or 0 for column in ("cpu_milli", "memory_mib", gpu_column))
    return nonzero({VCORE: cpu, MEMORY: memory * MEBIBYTE, GPU: gpus})


def _amount(text: str) -> int:
    amount = whole_number(text)
    if not 0 <= amount <= MAX_AMOUNT // MEBIBYTE:
        raise MusterError(f"{quoted(text)} is negative or too large")
    return amount


def _on_models(spec: str) -> Constraints | None:
    if not spec or spec.lower() == "nan":
        return None
    models = tuple(sorted(set(spec.split("|"))))
    return Constraints(node_affinity=(NodeTerm((Requirement(MODEL_LABEL, Operator.IN, models),)),))
