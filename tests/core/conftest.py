import pytest
from core_rig import Rig


@pytest.fixture
def rig_for(tmp_path):
    rigs = []

    def make(text):
        rigs.append(Rig(tmp_path / str(len(rigs)), text))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.log.close()
