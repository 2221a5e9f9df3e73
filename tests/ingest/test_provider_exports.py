import shutil
from pathlib import Path

import pytest

from installcast.attribution import arrival_days, arrivals
from installcast.lake import Project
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


@pytest.mark.parametrize(
    ("name", "clicks"),
    [("appsflyer", ["2024-05-06 09:47:31", "2024-05-06 21:55:09"]), ("adjust", ["2024-05-06 09:47:31"])],
)
def test_installs_go_to_the_last_click_and_organic_ones_to_none(tmp_path, name, clicks):
    assert credited_clicks(copy_example(name, tmp_path)) == clicks


def test_an_install_sent_twice_counts_once_and_no_other_app_user_or_week_earns_one(tmp_path):
    project = copy_example("appsflyer", tmp_path)
    header, first, organic, last = (tmp_path / "appsflyer/installs.csv").read_text().splitlines()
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
