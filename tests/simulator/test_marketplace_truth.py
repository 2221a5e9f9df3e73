from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from installcast.schema.errors import InputError
from installcast.simulator import VERTICALS, Marketplace, Scenario, planted_crosses, serve_by_budget
from installcast.simulator.population import NO_ADVERTISING_ID

SCENARIO = Scenario(seed=2, days=3)


@pytest.fixture(scope="module")
def market():
    return Marketplace(SCENARIO)


@pytest.fixture(scope="module")
def additive_market():
    return Marketplace(replace(SCENARIO, planted=False))


@pytest.fixture(scope="module")
def traffic(market):
    requests = market.requests(0, 300_000)
    return requests, serve_by_budget(market, requests)


@pytest.fixture(scope="module")
def rows(market, traffic):
    """Every raw field and outcome of a day's impressions."""
    requests, served = traffic
    ads = market.catalogue(0).drop_columns(["creative_text", "landing_page_text"]).take(served.ads)
    outcomes = pd.DataFrame(vars(market.outcomes(requests, served.ads)))
    return pd.concat([market.describe(requests).to_pandas(), ads.to_pandas(), outcomes], axis=1)


def test_each_vertical_has_its_stated_share_and_rates(rows):
    for vertical in VERTICALS:
        own = rows[rows.vertical == vertical.name]
        assert len(own) / len(rows) == pytest.approx(vertical.share, rel=0.15)
        assert own.clicked.mean() == pytest.approx(vertical.ctr, rel=0.12)
        assert own.converted.sum() / own.clicked.sum() == pytest.approx(vertical.cvr, rel=0.2)


@pytest.mark.parametrize(("probability", "label"), [("pctr", "clicked"), ("pcvr", "converted")])
def test_outcomes_follow_the_true_probabilities(rows, probability, label):
    examples = rows if label == "clicked" else rows[rows.clicked]
    for _, decile in examples.groupby(pd.qcut(examples[probability], 10)):
        chances = decile[probability]
        assert abs(decile[label].sum() - chances.sum()) < 4 * np.sqrt((chances * (1 - chances)).sum())


def test_most_installs_come_within_two_days_and_some_after_weeks(rows):
    days = ((rows.installed_at - rows.clicked_at) / pd.Timedelta(days=1)).dropna()
    assert (days <= 2).mean() == pytest.approx(0.75, abs=0.02)
    assert (days > 14).mean() == pytest.approx(0.03, abs=0.01)
    assert set(days[days <= 7].index) == set(rows[rows.converted].index)


def test_wide_fields_have_thousands_of_long_tailed_values(rows):
    for field in ("ad_id", "campaign", "placement_id", "city"):
        shares = rows[field].value_counts(normalize=True)
        assert len(shares) > 1_000
        assert shares.iloc[:100].sum() > 0.4


def test_the_ad_server_is_better_than_chance_and_far_from_the_truth(rows, traffic):
    scores = traffic[1].scores
    assert 0.55 < roc_auc_score(rows.clicked, scores) < roc_auc_score(rows.clicked, rows.pctr) - 0.05
    assert scores.mean() == pytest.approx(rows.clicked.mean(), rel=0.15)


def test_noise_and_pure_fields_have_no_effect_by_themselves(rows):
    for field in ("noise_few", "screen_theme", "entry_point", "scroll_speed", "battery"):
        means = rows.groupby(field)[["pctr", "pcvr"]].mean()
        assert (means.max() / means.min() < 1.1).all()
    means = rows[rows.vertical == "mail"].groupby(["entry_point", "scroll_speed"]).pctr.mean()
    assert means.max() / means.min() > 1.5


@pytest.mark.parametrize("task", ["ctr", "cvr"])
def test_the_listed_crosses_are_all_that_planting_adds_to_a_vertical(rows, traffic, additive_market, task):
    requests, served = traffic
    plain = dict(zip(("ctr", "cvr"), additive_market.probabilities(requests, served.ads), strict=True))[task]
    sample = rows.assign(added=logit(rows[f"p{task}"]) - logit(plain)).iloc[::5]
    for vertical, own in sample[sample.user_id != NO_ADVERTISING_ID].groupby("vertical"):
        crosses = [each for each in planted_crosses(SCENARIO) if (each["vertical"], each["task"]) == (vertical, task)]
        cells = [own.groupby(cross["fields"]).ngroup().to_numpy() for cross in crosses]
        by_category = own.groupby("category").ngroup().to_numpy()
        added = own.added.to_numpy()
        assert variance_left(added, [by_category, *cells]) < 1e-3
        for cross, pairs in zip(crosses, cells, strict=True):
            if cross["kind"] != "high_arity":
                alone = [own.groupby(field).ngroup().to_numpy() for field in cross["fields"]]
                assert variance_left(added, alone) - variance_left(added, [pairs]) > 0.02, (vertical, cross)


def variance_left(values, groupings):
    """What remains after fitting a sum of one mean for each group of each grouping."""
    for groups in groupings * 200:
        values = values - (np.bincount(groups, values) / np.bincount(groups))[groups]
    return values.var()


@pytest.mark.parametrize("task", [0, 1], ids=["ctr", "cvr"])
def test_with_nothing_planted_two_ads_differ_alike_in_every_context(market, additive_market, task):
    def spread_of_differences(world):
        requests = world.requests(0, 2_000)
        requests = replace(requests, users=np.zeros(len(requests), dtype=int))
        first, last = (world.probabilities(requests, np.full(len(requests), ad))[task] for ad in (0, 999))
        return np.ptp(logit(first) - logit(last))

    assert spread_of_differences(additive_market) < 1e-9
    assert spread_of_differences(market) > 0.5
    assert planted_crosses(additive_market.scenario) == []


def test_hidden_interests_are_independent_of_raw_user_fields(market):
    interests = pd.DataFrame(market.population.interests)
    for name in ("age", "gender", "os", "country"):
        groups = interests.groupby(market.population.fields[name].codes)
        deviations = (groups.mean() - interests.mean()).mul(np.sqrt(groups.size()), axis=0) / interests.std()
        assert deviations.abs().max(axis=None) < 4.5


def test_hidden_traits_and_interests_drive_outcomes(market, rows, traffic):
    requests, served = traffic
    population = market.population
    hidden = pd.DataFrame(population.traits).iloc[requests.users].reset_index(drop=True)
    hidden["interest"] = population.interests[requests.users, market.demand.topics[served.ads, 0]]
    for trait in ("clicker", "engaged", "interest"):
        assert roc_auc_score(rows.clicked, hidden[trait]) > 0.53
    for trait in ("installer", "buyer", "engaged", "interest"):
        assert roc_auc_score(rows.converted[rows.clicked], hidden[trait][rows.clicked]) > 0.53


def test_an_outcome_depends_only_on_the_request_and_the_ad(market, rows, traffic):
    requests, served = traffic
    chosen = np.random.default_rng(0).integers(len(requests), size=5_000)
    longer = Marketplace(replace(SCENARIO, days=30))
    again = pd.DataFrame(vars(longer.outcomes(requests.take(chosen), served.ads[chosen])))
    pd.testing.assert_frame_equal(again, rows.iloc[chosen].reset_index(drop=True)[list(again)])


def test_a_day_outside_the_scenario_is_refused(market):
    with pytest.raises(InputError, match="day 3 is outside the scenario"):
        market.catalogue(3)
