"""DRA's objects, as dicts. No driver is behind them."""

from .objects import node, pod

DRIVER = "gpu.nvidia.com"
ATTRIBUTES = f"device.attributes['{DRIVER}']"


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name=DRIVER, *expressions, **spec):
    spec["selectors"] = selectors(*expressions or [f"device.driver == '{name}'"])
    return {"kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def device(name, memory="80Gi", **attributes):
    typed = {key: {{str: "string", int: "int", bool: "bool"}[type(value)]: value} for key, value in attributes.items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}}


def resource_slice(node_name, devices, driver=DRIVER, part=0, generation=1, parts=1):
    pool = {"name": node_name, "generation": generation, "resourceSliceCount": parts}
    spec = {"driver": driver, "nodeName": node_name, "pool": pool, "devices": devices}
    return {"kind": "ResourceSlice", "metadata": {"name": f"{node_name}-{driver}-{generation}-{part}"}, "spec": spec}


def gpu_node(name, gpus, **more):
    return [node(name, cpu="64", **more), resource_slice(name, [device(f"gpu-{n}", index=n) for n in range(gpus)])]


def request(*expressions, count=1, device_class=DRIVER, **more):
    how_many = {"allocationMode": "All"} if count == "all" else {"count": count}
    return {"deviceClassName": device_class, "selectors": selectors(*expressions), **how_many, **more}


def claim(name, *requests, **devices):
    """A request that is a list is met by the first of them that can be."""
    devices["requests"] = [
        {"name": f"r{n}", "firstAvailable": [{"name": f"s{m}", **sub} for m, sub in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{n}", "exactly": each}
        for n, each in enumerate(requests or [request()])
    ]
    return {"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": devices}}


def template(name, *requests, **devices):
    spec = claim(name, *requests, **devices)["spec"]
    return {"kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": {"spec": spec}}


def claiming(name, *claims, template="", **more):
    uses = [{"name": f"c{n}", "resourceClaimName": each} for n, each in enumerate(claims)]
    uses += [{"name": "own", "resourceClaimTemplateName": template}] * bool(template)
    return pod(name, **{"cpu": "100m", "app": name, "queue": "root.default", **more}, resourceClaims=uses)


def allocation(node_name, *names, driver=DRIVER):
    results = [{"request": "r0", "driver": driver, "pool": node_name, "device": name} for name in names]
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    return {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [here]}}


def held_by(claim):
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
    return [(each["driver"], each["pool"], each["device"]) for each in results]
