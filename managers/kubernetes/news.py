"""What to say to a pod that waits."""

from collections.abc import Hashable
from typing import NamedTuple

from ...replay.why import Code, Explainer
from ...state.model import Ask
from ..port import Port
from . import gangs
from .demand import wanting_nodes
from .pods import PodFacts

_MOST_REASONS = 3


class News(NamedTuple):
    gist: Hashable  # The same while only the numbers in the text change.
    text: str
    refused: bool = False  # No amount of waiting for room will help.
    unschedulable: bool = False  # A new node would.


class Survey:
    """It may outlast a turn. Pods that are alike then share one answer, which may be a moment old."""

    def __init__(self, port: Port) -> None:
        self.within_quota = wanting_nodes(port.books)
        self._port = port
        self._answers: dict[Hashable, News | None] = {}
        self._explainer: Explainer | None = None
        self._explained_seq = 0

    def news(self, pod: PodFacts) -> News | None:
        """None if there is nothing to say, as when it is about to be placed."""
        assert pod.identity
        if pod.gates:
            return News(pod.gates, f"Waiting for its scheduling gates to be removed: {', '.join(pod.gates)}")
        if verdict := pod.progress.verdict:
            text = f"{verdict.reason}: {verdict.message}"
            return None if verdict.final else News(text, text, refused=True)
        ask = self._port.state.asks.get(pod.uid)
        if ask is not None and ask.node:
            return News("volumes", f"Waiting for its volumes to be ready on {ask.node}")
        kind = pod.identity.app if ask is None else self._kind(ask)
        if kind not in self._answers:
            self._answers[kind] = self._of_held_pod(pod.identity.app) if ask is None else self._of_ask(pod.uid)
        return self._answers[kind]

    def _kind(self, ask: Ask) -> Hashable:
        spec = ask.spec
        shape = (*spec.resources.items(), spec.constraints, spec.task_group, spec.placeholder, spec.required_node)
        return spec.app, shape, spec.priority, ask.reserved, ask.swap_placeholder, spec.key in self.within_quota

    def _why(self) -> Explainer:
        state = self._port.state
        if self._explainer is None or self._explainer.state is not state or self._explained_seq != state.seq:
            self._explainer, self._explained_seq = Explainer(state, self._port.books, self._port.now()), state.seq
        return self._explainer

    def _of_ask(self, key: str) -> News | None:
        why = self._why()
        if not why.is_blocked(key):
            return None
        reasons = why.reasons(key)[:_MOST_REASONS]
        texts = [reason.text for reason in reasons]
        helped = why.new_node_would_help(key)
        if helped and key not in self.within_quota:
            texts.append("It asks for no new node, since the pods ahead of it will use up its quota")
        causes = [cause["code"] for reason in reasons for cause in reason.details.get("causes", ())]
        refused = reasons[0].code is Code.UNSUPPORTED
        gist = texts[0] if refused else (*(reason.code for reason in reasons), *sorted(causes), len(texts))
        return News(gist, ". ".join(texts), refused, unschedulable=helped and key in self.within_quota)

    def _of_held_pod(self, app_id: str) -> News | None:
        app = gangs.live_app(self._port.state, app_id)
        if app is None or app.spec.gang is None:
            return None
        count = sum(group.count for group in app.spec.gang.groups)
        text = f"Waiting for its gang: application {app_id} has room for {app.placeholders} of {count} placeholders"
        reason = self._why().first_reason_of_app(app_id)
        return News(("gang", reason.code), f"{text}. {reason.text}") if reason else News("gang", text)
