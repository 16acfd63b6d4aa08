"""Devices, parts and models in a browser."""

from types import SimpleNamespace

import pytest
from browser_rig import DESK, PHONE
from device_logs import A100, H100, write_made_up_log
from job_rig import job
from muster.events.commands import Dependency, DependencyKind
from page_rig import UNREADABLE, cells, fact
from playwright.sync_api import expect

pytestmark = pytest.mark.web

TITLE = "my <b>run</b>"


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    rig = write_made_up_log(folder := tmp_path_factory.mktemp("gpus") / "data")
    singleton = (Dependency(0, DependencyKind.SINGLETON),)
    rig.send(job(1, title=TITLE), job(2, title=TITLE, after=singleton, indexes=(4, 5), numbered=True))
    rig.log.close()
    return SimpleNamespace(folder=folder)


@pytest.mark.parametrize("page", [DESK, PHONE], indirect=True, ids=["desk", "phone"])
def test_gpus_by_model_by_device_and_by_member(page, visit):
    visit("overview")
    expect(page.locator(".tile").first).to_contain_text("4.46 of 11")
    expect(cells(page, "GPUs", A100)).to_have_text([A100, "3", "0", "0", "0", "0"])
    expect(cells(page, "GPUs", H100).nth(2)).to_have_text("5.54")
    expect(page.locator(".controls li").last).to_contain_text("Drained device 2 of a100 since 22:13:20 by ops: ECC <b>")
    assert page.evaluate(UNREADABLE) == []
    visit("nodes?name=a100")
    expect(cells(page, "a100", "0")).to_have_text(["GPU 0 ", "", "1", "p, r"])
    expect(cells(page, "a100", "2").first).to_have_text("GPU 2 drained")
    expect(page.locator(".map .legend")).to_contain_text("Drained1")
    assert page.evaluate(UNREADABLE) == []
    visit("job?name=notebook")
    expect(cells(page, "Members", "notebook").nth(3)).to_have_text("0.46 GPUon device 0")
    visit("job?name=small")
    expect(page.locator(".note").first).to_contain_text("No node has room for 0.1 GPU.")


def test_a_title_an_elements_number_and_a_singleton(page, visit):
    visit("job?name=3")
    expect(page.locator("h1")).to_have_text(TITLE)
    expect(fact(page, "Number")).to_have_text("2_4 (3)")
    expect(fact(page, "Starts after")).to_have_text(f"{TITLE} ends")
