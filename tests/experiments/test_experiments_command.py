import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from installcast.cli import app
from tests.experiments.logged import drawn


def run(project, *options):
    result = CliRunner().invoke(app, ["experiments", str(project.settings.file), *options], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


@pytest.fixture(scope="module")
def traffic():
    rows = pd.concat([drawn(1, "control", users=600), drawn(2, "[new]", users=600, ctr=0.4, cvr=0.45)])
    return rows.assign(installed=rows["lag_days"].notna(), cost=rows["price"] * rows["clicked"])


def test_one_undated_file_with_a_table_of_targets_gets_a_verdict(make_project, traffic):
    roles = {"user": "user", "bucket": "bucket", "clicked": "clicked", "converted": "installed", "spend": "cost"}
    ads = {"path": "ads.csv", "key": "ad", "columns": {"campaign": "promotion", "target_cpi": "goal"}}
    project = make_project(
        {
            "logs": {"impressions": {"path": "log.csv", "columns": roles}},
            "tables": {"ads": ads},
            "features": {"demand": ["ad"]},
        },
        {"log.csv": traffic.assign(ad="a1").to_csv(index=False), "ads.csv": "ad,promotion,goal\na1,[b]spring,2.5\n"},
    )
    analysis = json.loads(run(project, "--json"))
    assert analysis["overall"]["spend"] == analysis["overall"]["happy_spend"] == traffic["cost"].sum()
    assert analysis["overall"]["cpi"] == analysis["overall"]["projected_cpi"]
    assert analysis["overall"]["installs"] == traffic["installed"].sum()
    assert [each["verdict"] for each in analysis["comparisons"]] == ["promote"]
    printed = run(project)
    assert "Verdict on [new]: PROMOTE; better in CPM" in printed
    assert "[b]spring" in printed


def test_a_log_of_clicks_alone_is_judged_by_cvr(make_project, traffic):
    roles = {"user": "user", "bucket": "bucket", "converted": "installed"}
    project = make_project(
        {"logs": {"clicks": {"path": "log.csv", "columns": roles}}, "features": {"demand": ["campaign"]}},
        {"log.csv": traffic[traffic["clicked"]].to_csv(index=False)},
    )
    printed = run(project)
    assert "There is no impressions log" in printed
    assert "Verdicts rest on CVR, since" in printed
    assert "PROMOTE; better in CVR" in printed
