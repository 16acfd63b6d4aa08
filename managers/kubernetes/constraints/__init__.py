"""Read where a pod may run from Kubernetes objects, as data for the log. `policy.constraints` evaluates it."""

from .pods import template_constraints
from .translator import Translator

__all__ = ["Translator", "template_constraints"]
