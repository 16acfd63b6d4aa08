"""Reasons for a pod's events and conditions, which anyone in its namespace can read."""

from dataclasses import replace

from ...replay.why import Explainer, WaitCode, WaitReason
from ...state.model import Cluster
from . import sentences, sieve

# These speak only of the pod, its gang and the nodes, so they keep their fuller words.
_OF_NOBODY_ELSE = frozenset(
    {WaitCode.UNSUPPORTED, WaitCode.NO_NODE_FITS, WaitCode.GANG_INCOMPLETE, WaitCode.GANG_TOO_LARGE}
)


class PodReasons:
    """The explainer's reasons, with no name of another application, pod or user."""

    def __init__(self, explainer: Explainer) -> None:
        self._explainer = explainer
        self.is_blocked = explainer.is_blocked
        self.new_node_would_help = explainer.new_node_would_help

    def reasons(self, key: str) -> list[WaitReason]:
        app_id = self._explainer.state.asks[key].spec.app
        return self._for_owner(app_id, self._explainer.reasons(key))

    def first_reason_of_app(self, app_id: str) -> WaitReason | None:
        reason = self._explainer.first_reason_of_app(app_id)
        return reason and self._for_owner(app_id, [reason])[0]

    def _for_owner(self, app_id: str, reasons: list[WaitReason]) -> list[WaitReason]:
        state = self._explainer.state
        app = state.apps[app_id]
        known = sieve.Known(state, Cluster(apps={app_id: app}, asks=app.asks), app)
        return [
            reason
            if reason.code in _OF_NOBODY_ELSE
            else replace(reason, text=sentences.reason_text(sieve.reason(reason.plain(), known)))
            for reason in reasons
        ]
