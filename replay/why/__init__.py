"""Why an ask waits, and what would start it. It needs a state and its books, and no log."""

from .explainer import Explainer
from .reasons import WaitCode, WaitReason

__all__ = ["Explainer", "WaitCode", "WaitReason"]
