from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from installcast.config.loading import load_settings
from installcast.schema.errors import InputError
from installcast.simulator import Marketplace, Scenario, planted_crosses, read_truth, serve_by_budget, write_logs
from tests.commands.network import command

SCENARIO = Scenario(seed=3, days=22, drift=True)
SMALL = Scenario(seed=1, days=2, impressions_per_day=500, history=False, drift=True)
DAY = np.timedelta64(1, "D")


@pytest.fixture(scope="module")
def market():
    return Marketplace(SCENARIO)


def served(market, day, count):
    requests = market.requests(day, count)
    return requests, serve_by_budget(market, requests).ads


def days_later(requests, days):
    return replace(requests, day=requests.day + days, served_at=requests.served_at + days * DAY)


def log_odds(market, requests, ads):
    return logit(np.array(market.probabilities(requests, ads)))


def test_campaigns_start_within_the_day_and_are_shown_only_while_they_run(market):
    requests, ads = served(market, 10, 30_000)
    started, ended = market.demand.started_at[ads], market.demand.ended_at[ads]
    assert ((started <= requests.served_at) & (requests.served_at < ended)).all()
    assert 0.01 < np.mean(started > SCENARIO.midnight(10)) < 0.1
    assert 0 < np.mean(ended < SCENARIO.midnight(11)) < 0.15
    assert ads.max() < len(market.catalogue(10))


def test_rates_move_more_the_longer_one_waits_and_campaigns_tire(market):
    requests, ads = served(market, 0, 5_000)
    now = log_odds(market, requests, ads)
    later, soon = (log_odds(market, days_later(requests, days), ads) - now for days in (21, 1))
    assert ((soon.std(axis=1) > 0.1) & (later.std(axis=1) > 2.5 * soon.std(axis=1))).all()
    young = market.demand.started_at[ads] > SCENARIO.midnight(-2)
    old = market.demand.started_at[ads] < SCENARIO.midnight(-14)
    assert later[0, young].mean() < later[0, old].mean() - 0.2
    assert np.array_equal(log_odds(market, requests, ads), now)


def test_weekends_are_busier_and_have_higher_rates(market):
    requests, ads = served(market, 0, 2_000)
    means = np.array([log_odds(market, days_later(requests, day), ads).mean() for day in range(22)])
    assert (means[5::7] - means[4::7] - (means[7::7] - means[6::7])).mean() > 0.1
    week = [SCENARIO.impressions(day) for day in range(7)]
    assert min(week[5:]) > max(week[:5])
    assert sum(week) == 7 * SCENARIO.impressions_per_day


def test_apps_differ_in_lag_and_pcvr_is_still_the_chance_of_an_install_in_the_window(market):
    requests, ads = served(market, 0, 200_000)
    rows = pd.DataFrame(vars(market.outcomes(requests, ads)) | {"lag": market.demand.truth(ads)["app_lag"].tolist()})
    clicks = rows[rows.clicked].assign(hours=lambda rows: (rows.installed_at - rows.clicked_at) / pd.Timedelta("1h"))
    assert ((clicks.hours < 7 * 24) == clicks.converted).all()
    groups = clicks.groupby("lag")
    assert groups.converted.mean().tolist() == pytest.approx(groups.pcvr.mean().tolist(), rel=0.08)
    medians = groups.hours.median()
    assert medians["quick"] < 1 < medians["usual"] < 24 < medians["slow"]


def test_a_triple_has_an_effect_that_none_of_its_pairs_has(market):
    fields = ["call_to_action", "screen_theme", "battery"]
    assert fields in [cross["fields"] for cross in planted_crosses(SCENARIO)]
    requests, ads = served(market, 0, 100_000)
    rows = market.describe(requests).select(fields[1:]).to_pandas()
    rows["call_to_action"] = market.demand.fields["call_to_action"].codes[ads]
    rows["margin"] = log_odds(market, requests, ads)[0]
    rows["margin"] -= rows.groupby("call_to_action").margin.transform("mean")
    assert rows.groupby(fields).margin.mean().std() == pytest.approx(0.25, abs=0.04)
    for left_out in fields:
        assert rows.groupby([name for name in fields if name != left_out]).margin.mean().std() < 0.06


@pytest.mark.parametrize("drift", [True, False])
def test_only_with_drift_does_the_ad_server_know_the_user(drift):
    market = Marketplace(replace(SCENARIO, days=1, drift=drift))
    requests, ads = served(market, 0, 20_000)
    chosen, dealt = (market.clicking.interest_margins(requests, each).mean() for each in (ads, np.roll(ads, 1)))
    assert chosen > dealt + 0.15 if drift else chosen == pytest.approx(dealt, abs=0.02)


def test_more_days_extend_a_drifting_folder_but_a_still_market_may_not(tmp_path):
    write_logs(SMALL, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    write_logs(replace(SMALL, days=3), tmp_path)
    assert {path: path.read_bytes() for path in before} == before
    with pytest.raises(InputError, match="not from this scenario"):
        write_logs(replace(SMALL, drift=False), tmp_path)


@pytest.mark.parametrize("feed", ["clean", "vendor"])
def test_the_command_writes_the_truth_about_campaigns_and_apps(tmp_path, feed):
    assert (
        command("simulate", tmp_path, "--drift", "--feed", feed, "--days", "1", "--impressions-per-day", "500")[0] == 0
    )
    truth = read_truth(tmp_path).to_pandas()
    assert len(truth) == SMALL.impressions(0)
    assert (truth.campaign_started_at <= truth.served_at).all()
    assert set(truth.app_lag) == {"quick", "usual", "slow"}
    assert "day_of_week" in load_settings(tmp_path / "installcast.yaml").features.context
