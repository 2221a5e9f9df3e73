"""Pages run nothing and fetch nothing, whatever the logs or the route hold, and can be saved."""

import json
import subprocess
import sys
from urllib.parse import urljoin

import pytest

from installcast.release import model_records
from installcast.reports import charts, render_page
from tests.reports.reading import BROKEN_DAY, MARKUP, Read, read


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def assert_inert(page):
    for tag, attributes in page.elements:
        assert tag not in ("script", "img", "iframe", "object")
        assert tag != "form" or attributes["action"] == "../../override"
        assert not any(name.startswith("on") or name == "src" for name in attributes)
        assert attributes.get("xlink:href", "#").startswith("#")


@pytest.mark.slow
def test_every_page_that_links_lead_to_is_there_and_inert(project):
    base, seen, waiting = "http://127.0.0.1/airflow/installcast/", {}, [""]
    while waiting:
        route = waiting.pop()
        page = seen[route] = read(project, route)
        assert_inert(page)
        assert any("default-src 'none'" in meta.get("content", "") for meta in page.all("meta"))
        targets = {urljoin(base + route, link["href"]).partition("?")[0] for link in page.all("a")}
        assert all(target.startswith(base) for target in targets)
        waiting = list({*waiting, *(target.removeprefix(base) for target in targets)} - seen.keys())
    models = {f"model/{record.version}" for record in model_records(project)}
    with_markup = {route for route, page in seen.items() if MARKUP in page.text}
    assert models <= seen.keys()
    assert {"", "models", "experiments", f"quality/{BROKEN_DAY}"} <= with_markup
    assert models & with_markup


def test_markup_and_dollars_in_a_chart_stay_text():
    chart = Read(charts.intervals([(MARKUP, 0.1, None, None, charts.BLUE), ("広告", 0.2, 0.1, 0.3, charts.BLUE)], str))
    assert_inert(chart)
    assert f"{MARKUP} 広告" in chart.text


@pytest.mark.parametrize(
    "route",
    [
        "../installcast.yaml",
        "/etc/passwd",
        "style.css",
        "quality/../../installcast.yaml",
        "quality/2024-03-06",
        "quality/0001-01-01",
        "overview/9999-12-31",
        "model",
        "model/../releases",
        "model/\0",
        "crosses/x",
        MARKUP,
        f"model/{'a' * 5000}",
    ],
    ids=lambda route: ascii(route[:30]),
)
def test_a_route_that_names_no_report_is_not_found(project, route):
    page = render_page(project, route)
    assert page.status == 404
    assert_inert(Read(page.html))


def test_the_command_saves_one_file_with_no_links(project, tmp_path):
    finished = python("-m", "installcast", "report", project.settings.file, f"quality/{BROKEN_DAY}", cwd=tmp_path)
    assert finished.stdout == f"installcast-quality-{BROKEN_DAY}.html\n"
    saved = Read((tmp_path / finished.stdout.strip()).read_text())
    assert "Blocked: this day is kept out of training" in saved.text
    assert saved.all("svg") and not saved.all("a")


def test_the_command_refuses_a_wrong_page_in_one_line(project, tmp_path):
    finished = python("-m", "installcast", "report", project.settings.file, "qualty", cwd=tmp_path)
    assert (finished.returncode, finished.stderr.count("\n")) == (2, 1)
    assert "there is no page 'qualty'; the pages are overview" in finished.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_renderer_answers_each_request_without_the_training_libraries(project):
    routes = ["", "quality", f"model/{model_records(project)[0].version}", "nothing", "crosses", "experiments"]
    requests = "".join(json.dumps({"route": route, "standalone": False}) + "\n" for route in routes)
    finished = python("-X", "importtime", "-m", "installcast.reports", project.settings.file, input=requests)
    assert [json.loads(line)["status"] for line in finished.stdout.splitlines()] == [200, 200, 200, 404, 200, 200]
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in finished.stderr.splitlines()}
    assert "matplotlib" in imported
    assert not imported & {"torch", "lightgbm", "mlflow", "great_expectations", "airflow"}


def test_wrong_settings_are_explained_on_the_page(tmp_path):
    (tmp_path / "installcast.yaml").write_text("logs: {clicks: {pth: clicks.csv}}")
    request = json.dumps({"route": "", "standalone": False})
    page = json.loads(python("-m", "installcast.reports", tmp_path / "installcast.yaml", input=request).stdout)
    assert page["status"] == 500
    assert "the nearest valid name is 'path'" in Read(page["html"]).text
