"""Numbers, arrays, dependencies and attempts in a browser."""

import pytest
from browser_rig import DESK, PHONE
from page_rig import UNREADABLE
from pipeline_rig import write_pipeline
from playwright.sync_api import expect

pytestmark = pytest.mark.web


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("arrays") / "data")


@pytest.mark.parametrize("page", [DESK, PHONE], indirect=True, ids=["desk", "phone"])
def test_an_array_is_one_row_that_leads_to_its_failures_and_their_attempts(page, visit):
    visit("jobs")
    expect(page.locator("tbody th a")).to_have_count(3)
    assert page.evaluate(UNREADABLE) == []
    visit("jobs?show=all")
    expect(page.locator("tbody th a")).to_have_text(["sweep", "prep", "#5", "mail", "#3"])
    expect(page.locator("tbody tr").first).to_contain_text("#2 · ann · array")
    expect(page.locator("tbody tr").first).to_contain_text("2 running, 24 queued, 1 failed")
    page.get_by_role("link", name="1 failed").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("sweep")
    expect(page.locator(".elements tbody tr")).to_contain_text(["<b>no</b> data"])
    assert page.evaluate(UNREADABLE) == []
    page.get_by_role("region", name="Elements").get_by_role("link", name="2_0").click()
    expect(page.locator(".attempts tbody th")).to_have_text(["Attempt 2", "Attempt 1"])
    expect(page.locator(".story")).to_contain_text("Attempt 1 failed, so it gets retry 1 of 1.")
    assert page.evaluate(UNREADABLE) == []


def test_a_waiting_job_links_to_what_it_awaits_and_an_element_has_its_place(page, visit, day):
    visit("job?name=3")
    page.get_by_role("region", name="Why it waits").get_by_role("link", name="job 2").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("sweep")
    page.get_by_role("link", name="2_20").click()
    expect(page.get_by_role("region", name="Why it waits")).to_contain_text("behind 14 other elements of its array")
    page.locator(".facts").get_by_role("link", name="prep").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("prep")
    visit(f"job?name=sweep&at={day.submitted}")
    expect(page.get_by_role("region", name="Why it waits")).to_contain_text("It waits for job 1 (prep) to succeed")
    visit("job?name=sweep&at=2")
    expect(page.get_by_text("Not submitted yet")).to_be_visible()
