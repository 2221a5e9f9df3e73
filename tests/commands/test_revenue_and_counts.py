"""Payments and counts, from hand-made logs with known sums and from the simulator with its truth."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from installcast import InstallcastError, Ranker
from installcast.datasets import load_examples
from installcast.datasets.counts import load_counts
from installcast.lake import Project
from installcast.model import Model
from installcast.release.records import model_record
from installcast.simulator import Scenario, read_truth, write_logs
from installcast.tasks.predict import score_file
from installcast.tasks.run import prepare, read_files, run
from installcast.tasks.train import ensure_examples
from installcast.training.counts import fit_counts
from tests.commands.network import command

CLICKS = {"path": "clicks.csv", "columns": {"time": "time", "click_id": "id", "user": "user", "app": "app"}}
CONVERSIONS = {"time": "time", "click_id": "click", "user": "user", "app": "app", "event": "event", "value": "usd"}
SETTINGS = {
    "logs": {"clicks": CLICKS, "conversions": {"path": "events.csv", "columns": CONVERSIONS}},
    "attribution": {"value_events": ["Purchase"], "value_window_days": 2},
    "features": {"demand": ["app"]},
}


def examples_of(project, day):
    read_files(project)
    assert prepare(project) == []
    return ensure_examples(project, day)


def test_payments_go_to_their_install_within_the_window(make_project, tmp_path):
    clicks = [f"2026-03-01 10:0{n}:00,c{n},u{n},{app}" for n, app in enumerate("aabb")]
    (tmp_path / "clicks.csv").write_text("\n".join(["time,id,user,app", *clicks, "2026-03-04 10:00:00,c9,u9,a"]))
    events = """time,click,user,app,event,usd
2026-03-01 11:00:00,c0,,a,install,
2026-03-01 11:00:00,,u1,a,install,
2026-03-01 11:00:00,c2,,b,install,
2026-03-01 12:00:00,c0,,a,purchase,2.5
2026-03-02 12:00:00,c0,,a,PURCHASE,1
2026-03-04 12:00:00,c0,,a,purchase,100
2026-03-01 13:00:00,c0,,a,level_up,100
2026-03-01 14:00:00,c0,,a,purchase,-2.5
2026-03-02 09:00:00,,u1,a,purchase,7
2026-03-02 09:00:00,,u1,b,purchase,100
2026-03-02 09:00:00,c3,u3,b,purchase,100
"""
    (tmp_path / "events.csv").write_text(events)
    project = make_project(SETTINGS)
    installs = load_examples(project.lake, examples_of(project, date(2026, 3, 4))["value"])
    assert sorted(zip(installs.revenue, installs.labels > 0, strict=True)) == [(0, False), (3.5, True), (7, True)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"attribution": {"value_events": ["install"]}}, "is the conversion"),
        (
            {"logs": SETTINGS["logs"] | {"conversions": {"path": "e", "columns": {"time": "t", "click_id": "c"}}}},
            "columns.value: missing",
        ),
        (
            {
                "logs": SETTINGS["logs"]
                | {"conversion_counts": {"path": "{day}", "columns": {"campaign": "c", "count": "n"}}}
            },
            "a `campaign` role",
        ),
        ({"features": {"demand": ["app"], "training_only": {"App": 1}}}, "name it nowhere else"),
    ],
)
def test_settings_that_cannot_work_name_what_they_lack(make_project, change, cause):
    with pytest.raises(InstallcastError, match=cause):
        make_project(SETTINGS | change)


def test_counts_correct_each_campaign_and_allow_for_what_is_late_or_withheld(make_project, tmp_path):
    """Each campaign has 100 clicks a day with no user. The model of the others would give every one 10 installs."""
    true, days = {"half": 5, "same": 10, "double": 20, "tiny": 10}, pd.date_range("2026-03-01", periods=14)
    rows = [
        (day + pd.Timedelta(minutes=14 * n), name)
        for day in days
        for name in true
        for n in range(100 if name != "tiny" else 1)
    ]
    clicks = pd.DataFrame(rows, columns=["time", "campaign"]).assign(user="", installed=0)
    clicks.to_csv(tmp_path / "clicks.csv", index=False)
    counts = [(day, name, count) for day in days[3:] for name, count in true.items() if name != "tiny" and day.day != 9]
    counts = [(day, name, None if (name, day.day) == ("same", 11) else count) for day, name, count in counts]
    pd.DataFrame([*counts, (days[-1], "tiny", 1)], columns=["day", "campaign", "n"]).to_csv(
        tmp_path / "counts.csv", index=False
    )
    roles = {"time": "time", "user": "user", "campaign": "campaign", "converted": "installed"}
    logs = {
        "clicks": {"path": "clicks.csv", "columns": roles},
        "conversion_counts": {"path": "counts.csv", "columns": {"time": "day", "campaign": "campaign", "count": "n"}},
    }
    project = make_project({"logs": logs, "features": {"demand": ["campaign"]}})
    stored = examples_of(project, date(2026, 3, 14))["cvr"]
    model = Model((), (), {}, (float(np.log(1 / 9)), 0), ())
    corrected = model.plus(fit_counts(model, load_counts(project.lake, stored)).corrections)
    asked = pa.table({"c_campaign": [*true, "new", "double"], "user_id": [None] * 5 + ["u1"]})
    half, same, double, tiny, new, known_user = corrected.predict(asked)
    np.testing.assert_allclose([half, same, double, known_user], [0.05, 0.1, 0.2, 0.1], rtol=0.08)
    assert new == pytest.approx(0.35 / 3, rel=0.05)
    assert tiny == pytest.approx(new, rel=0.2)


def test_counts_are_expected_by_each_campaigns_own_lag(make_project, tmp_path):
    """Every click converts at 0.2. The quick campaign's clicks with no user rise tenfold, too late for a slow one's."""
    random, end, parts = np.random.default_rng(0), pd.Timestamp("2026-03-21"), []
    for campaign, lag_days in (("quick", 0.01), ("slow", 4)):
        for user, count, span_days in (("u", 6000, 20), ("", 2000, 20), ("", 4500 * (campaign == "quick"), 5)):
            times = pd.Series(end - pd.to_timedelta(np.linspace(0.001, span_days - 0.001, count), "D"))
            installs = (times + pd.to_timedelta(random.random(count) * lag_days, "D")).where(np.arange(count) % 5 == 0)
            users = [user and f"{campaign}{row}" for row in range(count)]
            parts.append(pd.DataFrame({"time": times, "user": users, "campaign": campaign, "at": installs}))
    clicks = pd.concat(parts, ignore_index=True)
    counted = clicks[clicks["user"] == ""].dropna()
    counted["day"] = (counted["at"] + pd.to_timedelta(3 + random.random(len(counted)), "D")).dt.floor("D")
    counted[counted["day"] < end].groupby(["day", "campaign"]).size().rename("n").to_csv(tmp_path / "counts.csv")
    clicks["at"] = clicks["at"].where((clicks["user"] != "") & (clicks["at"] < end))
    clicks.to_csv(tmp_path / "clicks.csv", index=False, date_format="%Y-%m-%d %H:%M:%S")
    roles = {"time": "time", "user": "user", "campaign": "campaign", "conversion_time": "at"}
    logs = {
        "clicks": {"path": "clicks.csv", "columns": roles},
        "conversion_counts": {"path": "counts.csv", "columns": {"time": "day", "campaign": "campaign", "count": "n"}},
    }
    project = make_project({"logs": logs, "features": {"demand": ["campaign"]}, "training": {"window_days": 20}})
    stored = examples_of(project, date(2026, 3, 20))["cvr"]
    model = Model((), (), {}, (float(np.log(1 / 4)), 0), ())
    corrected = model.plus(fit_counts(model, load_counts(project.lake, stored)).corrections)
    asked = pa.table({"c_campaign": ["quick", "slow"], "user_id": pa.nulls(2, pa.string())})
    assert corrected.predict(asked) == pytest.approx([0.2, 0.2], rel=0.08)


@pytest.mark.slow
def test_the_simulators_revenue_and_unmatched_installs_are_predicted(tmp_path):
    scenario = Scenario(1, days=13, impressions_per_day=12_000, file_format="parquet", history=False)
    config = write_logs(replace(scenario, revenue=True, unmatched_cvr=0.5), tmp_path)
    settings = yaml.safe_load(config.read_text())
    features = {"demand": ["campaign", "category"], "supply": ["site"], "user": ["country", "os"]}
    settings |= {"features": features, "synthesized": {}, "crosses": {"methods": []}, "release": {"mlflow": False}}
    config.write_text(yaml.safe_dump(settings))
    project, last = Project.open(config), scenario.date(12)
    summary = run(project, scenario.date(11))
    assert (summary["served"], summary["blocked"]) == (True, [])
    assert summary["funnel"]["clicks_without_id"] == 0
    record = model_record(project, summary["models"][0]["version"])
    passed = {(each.task, each.gate) for each in record.gate_results if each.outcome == "passed"}
    assert {("value", "revenue"), ("cvr", "counts")} <= passed

    file = tmp_path / "impressions" / f"{last}.parquet"
    rows = (
        pq.read_table(file)
        .to_pandas()
        .assign(**{f"our_{name}": each for name, each in score_file(project, file).items()})
    )
    rows = rows.merge(read_truth(tmp_path).to_pandas(), on="impression_id")
    unmatched, installs = rows["user_id"].str.startswith("00000000"), rows["pctr"] * rows["pcvr"]
    assert (rows["pctr"] * rows["our_pcvr"])[unmatched].sum() == pytest.approx(installs[unmatched].sum(), rel=0.15)
    assert (rows["pctr"] * rows["our_value"]).sum() == pytest.approx((installs * rows["install_value"]).sum(), rel=0.2)

    ranker = Ranker(project, day=last)
    on_value = set(rows["ad_id"][:10])
    ranker.update_ads({ad: {"columns": {"pricing_type": "ROAS", "target_roas": 2}} for ad in on_value})
    for row in rows[:40].itertuples():
        features = {"user_id": row.user_id, "placement_id": row.placement_id}
        (ad,) = ranker.rank({"features": features, "ads": [row.ad_id]}).ads
        assert (ad.pcvr, ad.value) == pytest.approx((row.our_pcvr, row.our_value), rel=1e-5)
        assert (ad.bid == pytest.approx(ad.value / 2)) == (row.ad_id in on_value)
    assert command("export", config, "--output", tmp_path / "export")[0] == 0
    assert command("report", config, "--output", tmp_path / "report.html")[0] == 0
