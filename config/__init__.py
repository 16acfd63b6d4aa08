"""Reading and checking YuniKorn's `queues.yaml`."""

from .document import YUNIKORN_DEFAULT, check_config, parse_config
from .problems import Checked, ConfigError, Problem
from .wrappers import check_file, check_wrapped, read_config_file, wraps_config

__all__ = [
    "YUNIKORN_DEFAULT",
    "Checked",
    "ConfigError",
    "Problem",
    "check_config",
    "check_file",
    "check_wrapped",
    "parse_config",
    "read_config_file",
    "wraps_config",
]
