"""Shell cases, each against what it printed on Slurm 22.05.8. `cases/NAME.out` was recorded, not written.

To record one, run it as here, in an empty folder, on an idle Slurm with one node of 4 CPUs, 8 GiB and 2 GPUs.
"""

import sys
from pathlib import Path

import pytest
from slurm_rig import SlurmBox

HERE = Path(__file__).parent
SHARED = HERE.parents[2] / "shared" / "slurm"
PARTS = 3

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize("case", sorted((HERE / "cases").glob("*.sh")), ids=lambda case: case.stem)
def test_a_case_prints_what_it_did_on_slurm(tmp_path, case):
    with SlurmBox(tmp_path) as box:
        done = box.run("sh", "-c", '. "$1"; . "$2"', "case", HERE / "prelude.sh", case)
    assert (done.stdout, done.returncode) == (case.with_suffix(".out").read_text(), 0), done.stderr


@pytest.mark.skipif(not (SHARED / "check.py").exists(), reason=f"the cases in {SHARED} are not part of the repository")
@pytest.mark.parametrize("part", range(PARTS))
def test_the_shared_cases_pass(tmp_path, part):
    cases = [out.with_suffix(".sh") for out in sorted((SHARED / "cases").glob("*.out"))][part::PARTS]
    with SlurmBox(tmp_path) as box:
        said = box.says(sys.executable, SHARED / "check.py", "--bin", box.commands, *cases, timeout=900)
    assert said == f"{len(cases)} passed, 0 failed"
