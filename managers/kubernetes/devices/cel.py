"""Device selectors, which are CEL expressions. The interpreter is loaded when the first one is met."""

import re
import time
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from ....events.errors import MusterError
from . import cel_functions
from .objects import PublishedDevice

if TYPE_CHECKING:
    from cel_expr_python import cel

NO_INTERPRETER = "the CEL interpreter is missing: install muster-scheduler[kubernetes]"
_EXTENSIONS = ("bindings", "lists", "optional", "sets", "strings", "two-var-comprehensions")
_NO_SUCH_KEY = re.compile(r'Key not found in map : "?([^"]*)')
# The API server bounds a selector's cost for one device. A cluster has thousands, so most must take far less.
_SLOW_SECONDS = 0.002
_MOST_SLOW = 20

SelectorInput = dict[str, Any]


class SelectorError(MusterError):
    pass


def selector_input(driver: str, device: PublishedDevice) -> SelectorInput:
    """The variable `device`. A name with no domain is in the driver's."""
    fields: SelectorInput = {"attributes": {}, "capacity": {}}
    capacity = {name: {"quantity": str(each.get("value", 0))} for name, each in device.capacity.items()}
    for field, entries in (("attributes", device.attributes), ("capacity", capacity)):
        for qualified, typed in entries.items():
            domain, _, name = qualified.rpartition("/")
            for kind, value in typed.items():
                try:
                    fields[field].setdefault(domain or driver, {})[name] = cel_functions.as_value(kind, value)
                except (ValueError, MusterError):
                    continue  # Out of all range. Only a selector that reads it fails.
    return {"driver": driver, "allowMultipleAllocations": device.allow_multiple_allocations, **fields}


class SelectorProgram:
    def __init__(self, expression: str) -> None:
        self.problem = ""  # Why it cannot be run on any device.
        self._runs = self._slow_runs = 0
        try:
            # The API server has checked its types, against declarations that this interpreter lacks.
            self._program = _environment().compile(expression, disable_check=True)
        except ImportError:
            self.problem = NO_INTERPRETER
        except (RuntimeError, ValueError) as error:
            self.problem = _in_short(str(error))

    def matches(self, device: SelectorInput) -> bool:
        """Raises `SelectorError`."""
        if self.problem:
            raise SelectorError(self.problem)
        began = time.thread_time()
        try:
            return self._evaluate(device)
        finally:
            self._runs += 1
            self._slow_runs += time.thread_time() - began > _SLOW_SECONDS
            if self._slow_runs > max(_MOST_SLOW, self._runs // 2):
                self.problem = f"it takes over {_SLOW_SECONDS * 1000:.0f} ms for each device; simplify it"

    def _evaluate(self, device: SelectorInput) -> bool:
        supplied: set[str] = set()
        while True:
            try:
                result = self._program.eval(data={"device": device})
            except Exception as error:  # Any tenant can write a selector, so none may stop the scheduler.
                raise SelectorError(_in_short(str(error))) from None
            try:
                kind, value = result.type().name(), result.plain_value()
            except Exception:  # Not every CEL value has a form in Python.
                kind, value = "", None
            if isinstance(value, bool):
                return value
            if kind != "ERROR":
                raise SelectorError("its value is neither true nor false")
            if (missing := _NO_SUCH_KEY.search(str(value))) is None:
                raise SelectorError(_in_short(str(value)))
            if (key := missing[1]) in supplied or len(supplied) > 32:
                raise SelectorError(f"no such key: {key[:100]}; test for it with has()")
            # In Kubernetes an unknown domain reads as empty, although `in` does not find it.
            supplied.add(key)
            device = device | {field: {key: {}} | device[field] for field in ("attributes", "capacity")}


program_of = lru_cache(maxsize=1024)(SelectorProgram)


@cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel

    types = {str: cel.Type.STRING, bytes: cel.Type.BYTES, int: cel.Type.INT, bool: cel.Type.BOOL, list: cel.Type.LIST}
    overloads: dict[str, list[cel.Overload]] = {}
    for number, (signature, parameters, function) in enumerate(cel_functions.FUNCTIONS):
        name, is_method = signature.removeprefix("."), signature.startswith(".")
        overload = cel.Overload(f"{name}_{number}", cel.Type.DYN, [types[p] for p in parameters], is_method, function)
        overloads.setdefault(name, []).append(overload)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml("extensions:\n" + "".join(f"- name: {name}\n" for name in _EXTENSIONS)),
        variables={"device": cel.Type.DYN},
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


def _in_short(message: str) -> str:
    text = re.sub(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$", "", message.partition("\n")[0])
    return text.replace("No matching overloads found :", "Muster has no function")[:200]
