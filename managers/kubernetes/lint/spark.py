"""The driver and executor pods that Spark will make of a SparkApplication, Kubeflow's or Apache's."""

import math
import re
from typing import Any

from ....events.errors import quoted
from .fields import Field
from .templates import PodTemplate, measure

_MIB = 2**20
_SIZE = re.compile(r"([0-9]{1,18})(?:([kmgtp])i?)?(b?)")
_DEFAULT_HEAP_MIB = 1024
_LEAST_OVERHEAD_MIB = 384
_JVM_OVERHEAD = 0.1
_PYTHON_OVERHEAD = 0.4  # R's too.


def spark_templates(document: Field, app: Field) -> list[PodTemplate]:
    return [_SparkRole(document, app, name).template() for name in ("driver", "executor")]


class _SparkRole:
    """The operator's own fields beat `sparkConf`, which beats the pod template."""

    def __init__(self, document: Field, app: Field, name: str) -> None:
        self._document = document
        self._name = name
        self._app = app
        self._own = self._app[name]
        self._conf = self._app["sparkConf"]
        self._pod = self._own["template"] or self._app[f"{name}Spec"]["podTemplateSpec"]
        self._kubeflow = not document["apiVersion"].text().startswith("spark.apache.org/")

    def template(self) -> PodTemplate:
        memory, note = self._memory()
        at = self._own or self._pod or self._app
        size, constraints = measure(self._spec(memory), at)
        inherited = self._document["metadata"]["labels"].entries() if self._kubeflow else {}
        schedulers = (
            *(self._own["schedulerName"], self._app["batchScheduler"], self._pod["spec"]["schedulerName"]),
            *(self._setting("kubernetes.{}.scheduler.name"), self._setting("kubernetes.scheduler.name")),
        )
        return PodTemplate(
            self._name,
            at,
            self._count(),
            {**inherited, **self._metadata("label")},
            self._metadata("annotation"),
            size,
            constraints,
            finds_scheduler=any(schedulers),
            later=0 if self._name == "driver" else self._count() or 1,
            pod_group=self._pod["spec"]["schedulingGroup"]["podGroupName"].text(),
            priority_class=(self._own["priorityClassName"] or self._pod["spec"]["priorityClassName"]).text(),
            size_note=note,
            has_own_id=True,
            may_be_first=self._name == "driver",
            groups_generated=self._app["batchScheduler"].text() == "yunikorn",
        )

    def _setting(self, name: str) -> Field:
        return self._conf["spark." + name.format(self._name)]

    def _settings_under(self, name: str) -> dict[str, Field]:
        prefix = f"spark.{name.format(self._name)}."
        return {
            key.removeprefix(prefix): value for key, value in self._conf.entries().items() if key.startswith(prefix)
        }

    def _metadata(self, kind: str) -> dict[str, Field]:
        templated, own = self._pod["metadata"][kind + "s"].entries(), self._own[kind + "s"].entries()
        return {**templated, **self._settings_under("kubernetes.{}." + kind), **own}

    def _count(self) -> int | None:
        if self._name == "driver":
            return 1
        dynamic = self._app["dynamicAllocation"]
        if (dynamic["enabled"] or self._setting("dynamicAllocation.enabled")).text().lower() == "true":
            most = dynamic["maxExecutors"] or self._setting("dynamicAllocation.maxExecutors")
            return most.count(0) if most else None
        return (self._own["instances"] or self._setting("executor.instances")).count(1 if self._kubeflow else 2)

    def _memory(self) -> tuple[int, str]:
        """In MiB, with the sum spelt out."""
        language = self._app["type"].text() or ("Python" if self._app["pyFiles"] else "")
        heap = _mebibytes(self._own["memory"] or self._setting("{}.memory"), _DEFAULT_HEAP_MIB)
        factor = _factor(
            self._setting("{}.memoryOverheadFactor")
            or self._app["memoryOverheadFactor"]
            or self._setting("kubernetes.memoryOverheadFactor"),
            _PYTHON_OVERHEAD if language in ("Python", "R") else _JVM_OVERHEAD,
        )
        overhead = max(int(heap * factor), _mebibytes(self._setting("{}.minMemoryOverhead"), _LEAST_OVERHEAD_MIB))
        parts = {
            "heap": heap,
            "overhead": _mebibytes(self._own["memoryOverhead"] or self._setting("{}.memoryOverhead"), overhead),
        }
        if self._name == "executor" and language == "Python":
            parts["PySpark"] = _mebibytes(self._setting("executor.pyspark.memory"), 0)
        if self._name == "executor" and self._setting("memory.offHeap.enabled").text().lower() == "true":
            parts["off-heap"] = _mebibytes(self._setting("memory.offHeap.size"), 0, bare_unit=1)
        return sum(parts.values()), " + ".join(f"{amount}Mi {name}" for name, amount in parts.items() if amount)

    def _spec(self, memory: int) -> dict[str, Any]:
        spec = {key: value.data() for key, value in self._pod["spec"].entries().items() if value}
        containers = self._pod["spec"]["containers"].items()
        main_name = self._setting("kubernetes.{}.podTemplateContainerName").text() or f"spark-kubernetes-{self._name}"
        main = next((each for each in containers if each["name"].text() == main_name), next(iter(containers), None))
        stated = main["resources"] if main else Field(None, 0)
        requests = {
            key: value.text() for part in ("limits", "requests") for key, value in stated[part].entries().items()
        }
        others = [each for each in containers if each is not main] + self._own["sidecars"].items()
        spec["containers"] = [{"resources": {"requests": {**requests, **self._requests(memory)}}}]
        spec["containers"] += [each.data() for each in others]
        for key in ("initContainers", "tolerations"):
            spec[key] = [each.data() for each in self._pod["spec"][key].items() + self._own[key].items()]
        selector = {
            **self._pod["spec"]["nodeSelector"].entries(),
            **self._settings_under("kubernetes.node.selector"),
            **self._app["nodeSelector"].entries(),
            **self._settings_under("kubernetes.{}.node.selector"),
            **self._own["nodeSelector"].entries(),
        }
        spec["nodeSelector"] = {key: value.text() for key, value in selector.items()}
        if self._own["affinity"]:
            spec["affinity"] = self._own["affinity"].data()
        return spec

    def _requests(self, memory: int) -> dict[str, str]:
        exact = self._own["coreRequest"] or self._setting("kubernetes.{}.request.cores")
        requests = {
            "cpu": (exact or self._own["cores"] or self._setting("{}.cores")).text() or "1",
            "memory": f"{memory}Mi",
        }
        for key, amount in self._settings_under("{}.resource").items():
            name, _, attribute = key.rpartition(".")
            vendor = self._conf[f"spark.{self._name}.resource.{name}.vendor"]
            if attribute == "amount" and vendor:
                requests[f"{vendor.text()}/{name}"] = amount.text()
        if self._own["gpu"]:
            requests[self._own["gpu"]["name"].text()] = self._own["gpu"]["quantity"].text()
        return requests


def _mebibytes(field: Field, default: int, bare_unit: int = _MIB) -> int:
    """Spark's units are the JVM's, so `1g` is Kubernetes' `1Gi`."""
    if not field:
        return default
    match = _SIZE.fullmatch(field.text().strip().lower())
    if not match:
        raise field.error(f"{quoted(field.text())} is not a Spark size: a whole number with a unit, such as 512m or 4g")
    unit: int = 1024 ** ("kmgtp".index(match[2]) + 1) if match[2] else 1 if match[3] else bare_unit
    return int(match[1]) * unit // _MIB


def _factor(field: Field, default: float) -> float:
    try:
        factor = float(field.text()) if field else default
    except ValueError:
        factor = math.nan
    if not 0 <= factor < 1000:
        raise field.error(f"{quoted(field.text())} is not a factor, such as 0.4")
    return factor
