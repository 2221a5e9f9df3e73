from datetime import date

import pandas as pd
import pytest

from installcast.experiments import analysis_step, latest_analysis
from installcast.schema.errors import NotReadyError
from installcast.tasks.analyse import analyse, analysis_as_of
from tests.experiments.logged import admit, analysed, drawn, served, settings

MARKET = (
    served(100, clicks=10, installs=5, price=1.1, campaign="at the limit"),
    served(200, clicks=20, installs=2, price=0.5, campaign="o'dear", bucket="new"),
    served(100, clicks=10, installs=8, price=0.4, campaign="cheap", vertical="news"),
    served(100, clicks=10, price=0.5, campaign="barren", vertical="news", bucket="new"),
)


def figures(row, *names):
    return tuple(getattr(row, name) for name in names)


def test_table_1_overall_and_by_vertical_campaign_and_bucket(make_project):
    analysis = analysed(make_project(settings(payout=0.2, vertical_payouts={"news": 0.5})), *MARKET)

    overall = analysis.overall
    assert figures(overall, "impressions", "clicks", "installs", "spend") == (500, 50, 15, 30)
    assert overall.revenue == pytest.approx(21 * 0.8 + 9 * 0.5)
    rates = figures(overall, "cpm", "ctr", "cvr", "yield_rate", "cpc", "cpi", "efficiency")
    assert rates == pytest.approx((60, 0.1, 0.3, 0.03, 0.6, 2, 1))
    assert figures(overall, "campaigns", "happy_campaigns", "happy_spend") == (4, 2, 15)
    assert [figures(row, "vertical", "spend", "happy_spend") for row in analysis.verticals] == [
        ("mail", 21, 11),
        ("news", 9, 4),
    ]
    assert [figures(row, "bucket", "cpm", "happy_campaigns") for row in analysis.buckets] == [
        ("control", 75, 2),
        ("new", 50, 0),
    ]
    assert [row.campaign for row in analysis.campaigns] == ["at the limit", "o'dear", "barren", "cheap"]
    assert [row.efficiency for row in analysis.campaigns] == pytest.approx([1.1, 2.5, None, 0.25])
    assert [row.bucket for row in analysis.bucket_campaigns] == ["control", "new", "new", "control"]
    filled = [(each.high, each.campaigns, each.spend) for each in analysis.histogram if not each.bucket and each.spend]
    assert filled == [(0.25, 1, 4), (1.1, 1, 11), (None, 2, 15)]


def test_the_tolerance_is_a_setting_and_changing_it_rebuilds(make_project):
    assert analysed(make_project(settings()), *MARKET).overall.happy_spend == 15
    project = make_project(settings(tolerance=0.05))
    assert analysis_as_of(project).overall.happy_spend == 4
    assert project.lake.fresh(analysis_step(project, date(2026, 3, 1)))


def test_a_campaign_that_meets_each_ad_groups_target_has_efficiency_1(make_project):
    cheap = served(50, clicks=10, installs=10, price=1, target_cpi=1.0)
    dear = served(50, clicks=10, installs=2, price=1, target_cpi=5.0)
    assert analysed(make_project(settings()), cheap, dear).campaigns[0].efficiency == pytest.approx(1)


def test_projected_cpi_finds_the_eventual_one_while_observed_cpi_is_high(make_project):
    traffic = drawn(1, "control", users=4000, days=5, lag_days=3, price=0.6, target_cpi=2.0)
    eventual = traffic["clicked"].sum() * 0.6 / traffic["lag_days"].count()
    analysis = analysed(make_project(settings() | {"attribution": {"conversion_window_days": 3}}), traffic)

    assert analysis.overall.cpi == pytest.approx(eventual / 0.7, rel=0.04)
    assert analysis.overall.projected_cpi == pytest.approx(eventual, rel=0.04)
    assert figures(analysis.overall, "happy_campaigns", "projected_happy_campaigns") == (0, 1)
    assert analysis.days[-1].cpi > 4 * eventual
    assert analysis.days[-1].projected_cpi == pytest.approx(eventual, rel=0.2)


def test_each_campaigns_installs_are_projected_by_its_own_lag(make_project):
    parts = {
        name: drawn(1, name, users=3000, days=4, lag_days=lag_days).assign(campaign=name, bucket="control")
        for name, lag_days in {"quick": 0.1, "slow": 3}.items()
    }
    analysis = analysed(make_project(settings() | {"attribution": {"conversion_window_days": 3}}), *parts.values())
    eventual = {name: rows["clicked"].sum() * 0.5 / rows["lag_days"].count() for name, rows in parts.items()}
    assert {row.campaign: row.projected_cpi for row in analysis.campaigns} == pytest.approx(eventual, rel=0.05)


def test_an_earlier_day_and_the_window_bound_what_is_counted(make_project):
    days = [served(10 + day, clicks=2, installs=1, day=day) for day in range(4)]
    project = admit(make_project(settings(window_days=2)), *days)
    assert latest_analysis(project) is None
    assert analysis_as_of(project).overall.impressions == 12 + 13
    assert analysis_as_of(project, date(2026, 3, 2)).overall.impressions == 10 + 11
    assert latest_analysis(project).day == date(2026, 3, 4)


def test_a_day_whose_clicks_have_not_come_is_left_out(make_project):
    analysis = analysed(make_project(settings()), served(10, clicks=2, installs=1), served(90, day=1))
    assert analysis.overall.ctr == 0.2
    assert "The clicks of 2026-03-02 are missing; its impressions are left out." in analysis.notes
    assert analyse(make_project(settings(window_days=1)))["notes"] == [
        "the clicks of the days up to 2026-03-02 have not come yet"
    ]


@pytest.mark.parametrize(
    ("without", "lost", "note", "deciding"),
    [
        ("spend", "cpm", "no spend", ["cvr", "yield_rate"]),
        ("target_cpi", "efficiency", "no target CPI", ["cpm", "cvr", "cpi"]),
        ("campaign", "happy_spend", "no campaign", ["cpm", "cvr", "cpi"]),
        ("conversions", "cvr", "no conversions", ["cpm"]),
        ("user", "vertical", "no user", ["cpm", "cvr", "happy_spend"]),
        ("bucket", "vertical", "no bucket", []),
    ],
)
def test_a_log_that_lacks_a_column_gets_the_rest_and_a_note(make_project, without, lost, note, deciding):
    analysis = analysed(make_project(settings([without])), *MARKET)
    assert analysis.overall.ctr == 0.1
    assert getattr(analysis.overall, lost) is None
    assert any(note in line for line in analysis.notes)
    assert [lift.metric for each in analysis.comparisons[:1] for lift in each.lifts if lift.decides] == deciding


def test_the_order_of_rows_changes_no_digit(make_project, tmp_path):
    traffic = pd.concat([drawn(seed, bucket, users=300, campaigns=9) for seed, bucket in enumerate(["control", "b"])])
    traffic["price"] = traffic["day"] / 3
    first = analysed(make_project(settings()), traffic)
    assert analysed(make_project(settings() | {"workspace": "other"}), traffic[::-1]) == first


def test_no_day_yet_is_not_ready(make_project):
    with pytest.raises(NotReadyError, match="no day of impressions"):
        analyse(make_project(settings()))


def test_a_column_of_very_many_buckets_is_ignored(make_project):
    analysis = analysed(make_project(settings()), served(30, clicks=3, installs=1, bucket=range(30)))
    assert (analysis.overall.ctr, analysis.buckets) == (0.1, [])
    assert analysis.notes[0].startswith("The bucket column has 30 values")
