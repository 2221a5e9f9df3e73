import gzip
import shutil
import uuid
from datetime import date
from pathlib import Path

import pytest

from installcast.attribution import arrival_days, arrivals
from installcast.lake import Project
from installcast.quality import check_step
from installcast.quality.results import read_report
from installcast.tasks.attribute import attribute
from installcast.tasks.check import review
from tests.ingest.ingesting import ingest, stored

EXAMPLES = Path(__file__).parents[2] / "examples"


def copy_example(name, folder):
    shutil.copytree(EXAMPLES / name, folder / name)
    return Project.open(shutil.copy(EXAMPLES / f"{name}.yaml", folder))


def credited_clicks(project):
    ingest(project)
    assert review(project)["blocked"] == []
    attribute(project)
    days = arrival_days(project, "conversions")
    return [str(time) for time in stored(project, arrivals(project, "conversions", days[0], days[-1]), "parent_time")]


@pytest.mark.parametrize("name", ["appsflyer", "adjust"])
def test_installs_go_to_the_click_that_the_provider_credits_and_others_to_none(tmp_path, name):
    """The iOS user of 03:00 clicked again at 09:00. Our clicks of 11:00 and 12:00 came minutes before a view and
    another network's click, which were credited, and that of 08:12 before an organic install."""
    clicks = ["2024-05-06 03:00:00", "2024-05-06 09:47:31", "2024-05-06 21:55:09"]
    assert credited_clicks(copy_example(name, tmp_path)) == clicks


def test_adjust_credits_both_platforms_from_hourly_files(tmp_path):
    project = copy_example("adjust", tmp_path)
    (sample,) = (tmp_path / "adjust").iterdir()
    header = gzip.decompress(sample.read_bytes()).decode().splitlines()[0]
    sample.unlink()
    for hour, kind in enumerate(("click", "install")):
        rows = [header]
        for number in range(200):
            user, clicked_at = str(uuid.UUID(int=(number + 10) * 0xABCDEF)), 1714953600 + number
            ids, platform = (f"{user.upper() if hour else user},", "ios") if number % 2 else (f",{user}", "android")
            if kind == "click" or number % 5 == 0:
                times = f"{clicked_at + 3600 * hour},{clicked_at}"
                rows.append(f"{kind},{times},0,Example Network,{ids},app,campaign,site,us,{platform},1")
        file = tmp_path / f"adjust/apptoken_2024-05-06T0{hour}0000_9c1e47b2d05a_{hour}.csv.gz"
        file.write_bytes(gzip.compress("\n".join(rows).encode()))
    assert credited_clicks(project) == [f"2024-05-06 00:{n // 60:02d}:{n % 60:02d}" for n in range(0, 200, 5)]


@pytest.mark.parametrize(("rows", "warned"), [(200_000, True), (199_999, False)])
def test_a_report_with_exactly_the_most_rows_of_a_pull_is_called_cut(tmp_path, rows, warned):
    project = copy_example("appsflyer", tmp_path)
    header, *_, organic, _ = (tmp_path / "appsflyer/installs.csv").read_text().splitlines()
    lines = [header, organic.replace("05-06", "05-07"), *[organic] * (rows - 1)]
    (tmp_path / "appsflyer/installs.csv").write_text("\n".join(lines))
    ingest(project)
    report = read_report(project.lake, project.lake.ensure(check_step(project, "conversions", date(2024, 5, 6))))
    warnings = [each.message for each in report.results if each.check == "row_cap" and not each.passed]
    assert [message.partition(",000 rows")[0] for message in warnings] == ["installs.csv has exactly 200"] * warned


def test_an_install_sent_twice_counts_once_and_no_other_app_user_or_week_earns_one(tmp_path):
    project = copy_example("appsflyer", tmp_path)
    header, first, *_, organic, last = (tmp_path / "appsflyer/installs.csv").read_text().splitlines()
    installs = [
        first,
        first.replace("2024-05-06 10:02:14", "2024-05-07 10:02:15"),
        last.replace("runner", "chess"),
        last.replace("c90e4d3f-62a8-4b77-a1d4-57f2e6b39c03", "00000000-0000-0000-0000-000000000000"),
        organic.replace(",,2024-05-06", "click,2024-05-06 08:12:40,2024-05-14"),
    ]
    (tmp_path / "appsflyer/installs.csv").write_text("\n".join([header, *installs]))
    assert credited_clicks(project) == ["2024-05-06 09:47:31"]


def test_a_conversion_sent_again_under_a_new_id_counts_once(make_project):
    logs = {
        "clicks": {"path": "clicks.csv", "columns": {"click_id": "click", "time": "time"}},
        "conversions": {
            "path": "installs.csv",
            "columns": {"conversion_id": "id", "click_id": "click", "time": "time"},
        },
    }
    files = {
        "clicks.csv": "click,time,ad\n07,2026-03-02 08:00,a\n7,2026-03-02 09:00,a\n",
        "installs.csv": "id,click,time\nx,07,2026-03-02 10:00\nx,07,2026-03-02 10:00\ny,07,2026-03-03 10:00\n",
    }
    project = make_project({"logs": logs, "features": {"demand": ["ad"]}}, files)
    assert credited_clicks(project) == ["2026-03-02 08:00:00"]
