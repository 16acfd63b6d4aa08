"""Warnings about models of GPU, and about quotas on them that can never apply."""

import re
from fnmatch import fnmatchcase

from ..events.errors import quoted
from ..events.resources import GPU
from .fields import Findings, closest
from .properties import GPU_MODELS, QueueRules

_FAMILIES = r"[abhlpv][0-9]{2,4}[gs]?|[lpt]4|a2|g[bh][0-9]{3}|mi[0-9]{2,3}[ax]?|rtx.*"
_LIKE_A_MODEL = re.compile(rf"(.*/)?((gpu|nvidia|tesla)[-._])*({_FAMILIES})([-._].*)?", re.IGNORECASE)


def check_patterns(root: QueueRules, line: int, findings: Findings) -> None:
    """A node is of the first model that matches it."""
    earlier: list[tuple[str, str]] = []
    for model, patterns in root.gpu_models:
        for pattern in patterns:
            if first := next((pair for pair in earlier if _covers(pair[1], pattern)), None):
                problem = f"{model} never gets the nodes that match {quoted(pattern)}"
                cause = f"{first[0]} takes them first, by {quoted(first[1])}"
                findings.warn(line, f"{GPU_MODELS}: {problem}, since {cause}: put the narrower model first")
        earlier += ((model, pattern) for pattern in patterns)


def _covers(wide: str, narrow: str) -> bool:
    """Only where that is sure. Nothing but a star covers a wildcard."""
    if not re.search(r"[*?\[]", narrow):
        return fnmatchcase(narrow, wide)
    return wide == narrow or (not re.search(r"[?\[]", wide) and fnmatchcase(re.sub(r"\[.*\]", "*", narrow), wide))


def check_quotas(root: QueueRules, partition: Findings) -> None:
    models = [model for model, _ in root.gpu_models]
    for quota in partition.quotas:
        if quota.kind == GPU or quota.kind in models:
            continue
        if (meant := closest(quota.kind, models, cutoff=0.9)) or _LIKE_A_MODEL.fullmatch(quota.kind[:200]):
            fix = f"define it in root's {GPU_MODELS}" + f", or did you mean {meant}?" * bool(meant)
            problem = f"{quoted(quota.kind)} is no model of GPU here, so this never applies to asks for {GPU}"
            partition.in_queue(quota.queue).warn(quota.line, f"{quota.key}: {problem}: {fix}")
