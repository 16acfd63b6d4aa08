"""Quotas and models that can never apply."""

import pytest
from core_rig import config
from muster.config import check_config

MODELS = "muster.gpu.models"


def warnings(models="", queue=None):
    checked = check_config(config([{"name": "a", **(queue or {})}], properties={MODELS: models}))
    assert checked.config is not None
    return [problem.detail for problem in checked.warnings]


@pytest.mark.parametrize("kind", ["nvidia.com/a100", "H200", "gpu-t4", "amd.com/mi300x", "example.com/fastt"])
@pytest.mark.parametrize("place", ["max", "guaranteed", "maxresources", "template"])
def test_a_quota_of_a_model_that_is_not_defined(kind, place):
    queue = {
        "maxresources": {"limits": [{"limit": "x", "users": ["ann"], "maxresources": {kind: 1}}]},
        "template": {"parent": True, "childtemplate": {"resources": {"max": {kind: 1}}}},
    }.get(place, {"resources": {place: {kind: 1}}})
    [warning] = warnings("example.com/fast=*H100*", queue)
    assert warning.startswith("root.a: ") and kind in warning and "is no model of GPU here" in warning


def test_real_resources_and_defined_models_draw_none():
    kinds = "nvidia.com/h100", "nvidia.com/gpu", "nvidia.com/mig-1g.5gb", "nvidia.com/gpu.shared", "amd.com/gpu", "pods"
    assert warnings("nvidia.com/h100=*H100*", {"resources": {"max": dict.fromkeys(kinds, 1)}}) == []


@pytest.mark.parametrize(
    ("first", "second", "is_shadowed"),
    [
        ("*A10*", "*A100*", True),
        ("*A100*", "*A10*", False),
        ("T4|A?00", "A100", True),
        ("*", "H[12]00", True),
        ("A?", "A*", False),
        ("*1*", "H[12]00", False),
    ],
)
def test_a_model_whose_nodes_an_earlier_one_takes(first, second, is_shadowed):
    assert ["x takes them first" in each for each in warnings(f"x={first}, y={second}")] == [True] * is_shadowed


def test_models_count_only_on_root():
    assert warnings("", {"properties": {MODELS: "x=*"}}) == [
        f"root.a: {MODELS} has no effect here: set it in root's own properties"
    ]
