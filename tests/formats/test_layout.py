"""Guards against changing a stored form by accident."""

import dataclasses
import json
from pathlib import Path

import pytest
from formats.layout import layout
from muster.events.format import FORMAT
from muster.state import model as state
from muster.state import snapshot

LAYOUTS = Path(__file__).parent / "layouts"


def test_what_is_stored_changes_only_with_the_format():
    advice = "raise FORMAT and RELEASE, add a lift for snapshots, and run tests/formats/write_sample.py"
    assert layout() == json.loads((LAYOUTS / f"format-{FORMAT}.json").read_text()), advice


@pytest.mark.parametrize("version", range(1, FORMAT))
def test_records_have_only_gained_fields_with_defaults(version):
    today = layout()
    for name, then in json.loads((LAYOUTS / f"format-{version}.json").read_text()).items():
        if not name.startswith("Stored"):
            narrowed = [field.replace("int | Decimal", "int") for field in today[name]]  # Amounts may now be parts.
            assert narrowed[: len(then)] == then
            assert all(" = " in added for added in today[name][len(then) :] if ":" in added), name
    assert version in snapshot.LIFTS


@pytest.mark.parametrize(
    ("in_memory", "stored"),
    [
        (state.PendingRelease, snapshot.StoredRelease),
        (state.Ask, snapshot.StoredAsk),
        (state.Promise, snapshot.StoredPromise),
        (state.App, snapshot.StoredApp),
        (state.Queue, snapshot.StoredQueue),
        (state.Partition, snapshot.StoredPartition),
        (state.Answer, snapshot.StoredAnswer),
    ],
)
def test_a_snapshot_leaves_no_field_out(in_memory, stored):
    assert set(in_memory.__struct_fields__) == set(stored.__struct_fields__)


def test_only_the_directories_are_rebuilt():
    names = {field.name for field in dataclasses.fields(state.Cluster)}
    assert names - set(snapshot.StoredCluster.__struct_fields__) == {"asks", "covered"}
