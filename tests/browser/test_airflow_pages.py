"""`installcast up`, in Chromium. The tests share one Airflow, since each start is dear."""

import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from installcast.quality import overrides
from installcast.registry import ReleaseLog
from tests.airflow_dags import tiny
from tests.airflow_dags.running import running_airflow, wait_until
from tests.browser import airflow_ui

pytestmark = pytest.mark.browser

PATIENCE_MS = 180_000
ROUTES = ["", "overview/2019-05-01", "quality", "quality/2019-05-01", "models", "model/x", "crosses", "experiments"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tiny.write_project(tmp_path_factory.mktemp("project"), days=4)


@pytest.fixture(scope="module")
def airflow(project):
    with running_airflow(project.settings.file) as airflow:
        yield airflow


@pytest.fixture
def page(airflow):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(locale="en-US", timezone_id="America/Los_Angeles")
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield context.new_page()


def test_every_route_needs_a_login(airflow):
    with httpx.Client(base_url=f"{airflow.url}/installcast/", trust_env=False, timeout=120) as stranger:
        for route in [*ROUTES, "?save=true", "docs", "openapi.json", "no/such/page"]:
            assert stranger.get(route).status_code == 401, route


def test_no_route_reads_outside_the_reports(airflow):
    for section in ("", "quality/", "model/"):
        for target in ("..%2Fairflow%2Fpasswords.json", "..%2F..%2F..%2Finstallcast.yaml", "installcast.json", "%00"):
            response = airflow.http.get(f"/installcast/{section}{target}")
            assert response.status_code == 404
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
            assert airflow.password not in response.text


def test_from_a_trigger_to_a_champion_and_from_a_backfill_to_a_broken_day(project, airflow, page, tmp_path):
    page.goto(f"{airflow.url}/installcast/models")
    airflow_ui.log_in(page, airflow)
    expect(page.get_by_role("heading", name="No candidate has been through the gates yet")).to_be_visible()
    page.goto(airflow.url)
    expect(airflow_ui.open_reports(page).get_by_text("No logs have been read yet")).to_be_visible()

    airflow_ui.trigger(page, airflow)
    page.goto("about:blank")  # an open page keeps asking the API server, which shares its cores with the tasks
    airflow.settle()
    assert airflow.failures() == []
    champion = ReleaseLog(project.lake).champions()["global"]
    page.goto(airflow.url)
    reports = airflow_ui.open_reports(page)
    reports.get_by_role("link", name=champion.version).click()
    expect(reports.get_by_role("heading", name="Passed its gates, and is the champion")).to_be_visible()
    gates = airflow.report_link(airflow.runs("train")[-1], "vertical.gates", 0)
    assert gates == f"{airflow.url}/installcast/model/{champion.version}"

    folder, broken = project.settings.file.parent, tiny.day(5)
    tiny.break_day(folder, tiny.day(4))
    tiny.break_day(folder, broken)
    tiny.write_day(folder, tiny.day(6))
    airflow_ui.backfill(page, airflow, tiny.day(4), tiny.day(6), at_once=3)
    page.goto("about:blank")
    airflow.settle()
    assert set(airflow.failures()) == {("ingest", "day_blocked"), ("features", "day_blocked")}
    assert airflow.runs("features")[-1]["state"] == "failed"
    runs = {run["logical_date"][:10]: run for run in airflow.runs("ingest", run_type="backfill")}
    read = {day: airflow.report_link(run, "impressions").rpartition("/")[2] for day, run in runs.items()}
    assert read == {str(tiny.day(number)): str(tiny.day(number)) for number in (4, 5, 6)}
    labels = {task["task_id"]: task["rendered_map_index"] for task in airflow.tasks(runs[str(broken)])}
    assert labels["impressions"] == f"reads {broken}"
    log = airflow.log(runs[str(broken)], "day_blocked")
    assert any(line["event"].startswith(f"{broken} is blocked") for line in log)
    assert not any("error_detail" in line for line in log)
    promoted = [entry.states["global"].champion.day for entry in ReleaseLog(project.lake).history()]
    assert promoted == [tiny.day(3), tiny.day(6)]

    airflow_ui.follow_report_link(page, airflow, runs[str(broken)], "day_blocked")
    expect(page.get_by_role("heading", name="Quality of Mon 6 May 2019")).to_be_visible()
    expect(page.get_by_role("heading", name="Blocked: this day is kept out of training")).to_be_visible()
    expect(page.get_by_role("cell", name=tiny.MARKUP).first).to_be_visible()
    assert page.locator("script, #injected").count() == 0

    with page.expect_download() as download:
        page.get_by_role("link", name="Save as one file").click()
    assert download.value.suggested_filename == f"installcast-quality-{broken}.html"
    download.value.save_as(tmp_path / "saved.html")
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto((tmp_path / "saved.html").as_uri())
    expect(page.locator("figure svg").first).to_be_visible()
    assert fetched == [(tmp_path / "saved.html").as_uri()]

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{airflow.url}/installcast/")
    expect(page.get_by_role("heading", name="Earlier days are blocked")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert len({day.bounding_box()["height"] for day in page.locator(".day").all()}) == 1

    airflow.http.patch(
        "/api/v2/dags/installcast_features", json={"is_paused": True}
    )  # training again shows nothing new
    page.get_by_role("link", name=str(broken)).click()
    page.get_by_role("link", name="accept this day").click()
    page.get_by_label("Reason").fill("the rest is sound")
    page.get_by_role("button", name="Trigger installcast_overrides").click()
    expect(page.get_by_role("link", name="Open the run")).to_be_visible()
    tiny.write_day(folder, tiny.day(4))
    airflow.clear(runs[str(tiny.day(4))], "day_blocked")
    wait_until(lambda: airflow.states(runs[str(tiny.day(4))])["day_blocked"] == "success", "the mended day")
    (accepted,) = wait_until(lambda: overrides(project), "the override")
    assert (accepted.first, accepted.actor, accepted.reason) == (broken, "admin", "the rest is sound")
