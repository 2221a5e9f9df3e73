"""What a person does in Airflow's pages."""

import re


def log_in(page, airflow):
    """On the page that a stranger is sent to."""
    page.locator("input[name=username]").fill(airflow.user)
    page.locator("input[name=password]").fill(airflow.password)
    page.locator("button[type=submit]").click()


def trigger(page, airflow):
    """Send the form as it is."""
    _open_form(page, airflow).get_by_role("button", name="Trigger", exact=True).click()
    page.wait_for_url(re.compile("/runs/manual"))


def backfill(page, airflow, first, last, at_once):
    form = _open_form(page, airflow)
    form.get_by_text("Backfill", exact=True).click()
    for day in (first, last):
        form.get_by_text("Select date and time").first.click()
        page.locator("input[placeholder='YYYY/MM/DD']:visible").fill(f"{day:%Y/%m/%d}")
        page.get_by_text("Date Range").click()
        page.locator("input[placeholder='YYYY/MM/DD']:visible").wait_for(state="hidden")
    form.locator("input[name=max_active_runs]").fill(str(at_once))
    with page.expect_response(re.compile("/backfills$")) as created:
        form.get_by_role("button", name="Run Backfill").click()
    assert created.value.ok


def follow_report_link(page, airflow, run, task):
    page.goto(f"{airflow.url}/dags/{run['dag_id']}/runs/{run['dag_run_id']}/tasks/{task}/details")
    page.get_by_role("link", name="Report", exact=True).click()


def open_reports(page):
    page.get_by_role("link", name="Reports").click()
    return page.frame_locator("iframe[title=Reports]")


def _open_form(page, airflow):
    page.goto(f"{airflow.url}/dags/installcast_ingest")
    page.get_by_role("button", name="Trigger").first.click()
    page.get_by_text("A day in UTC").wait_for()
    return page.get_by_role("dialog").first
