"""Read where a pod may run from Kubernetes objects, as data for the log. `policy.constraints` evaluates it."""

from .pods import template_constraints
from .translator import CORDON, Translator

__all__ = ["CORDON", "Translator", "template_constraints"]
