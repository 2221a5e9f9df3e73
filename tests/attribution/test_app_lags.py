import numpy as np
import pyarrow as pa
import pytest

from installcast.attribution import estimate_app_lags, estimate_lag
from installcast.datasets import EXAMPLES, examples_step, load_examples
from installcast.datasets.labels import Maturity
from installcast.schema.days import epoch_seconds
from tests.attribution.logs import CLICKS, CONVERSIONS, at, event, load, march, with_roles

HOUR, DAY = 3_600, 86_400


def installs(means, counts, seed=0):
    """The lags, ages and apps of those seen so far, where each app's lag is exponential with its mean."""
    random, apps = np.random.default_rng(seed), np.repeat(np.arange(len(means)), counts)
    lags, ages = random.exponential(np.array(means)[apps]), random.uniform(0, 14 * DAY, len(apps))
    seen = lags <= ages
    return lags[seen], ages[seen], pa.array(apps[seen].astype(str))


def shares(seen, apps, age):
    return estimate_app_lags(*seen).reported_by(np.full(len(apps), age), pa.array(apps), estimate_lag(*seen[:2]))


@pytest.mark.parametrize("age", [HOUR, DAY, 3 * DAY])
def test_each_app_has_its_own_curve_although_young_clicks_show_only_short_lags(age):
    means = np.array([HOUR, 12 * HOUR, 3 * DAY])
    found = shares(installs(means, [3000, 2000, 3000]), ["0", "1", "2"], age)
    assert found == pytest.approx(1 - np.exp(-age / means), abs=0.04)


def test_apps_with_a_few_installs_each_learn_from_each_other():
    found = shares(installs([HOUR, 2 * DAY] * 200, 8), [str(app) for app in range(400)], DAY)
    assert [found[::2].mean(), found[1::2].mean()] == pytest.approx([1, 1 - np.exp(-0.5)], abs=0.05)


def test_little_evidence_leaves_an_app_between_the_others_and_none_at_the_overall_curve():
    lags, ages, apps = installs([6 * HOUR, 2 * DAY], 2000)
    seen = np.append(lags, 12 * HOUR), np.append(ages, 10 * DAY), pa.concat_arrays([apps, pa.array(["rare"])])
    quick, slow, rare, unknown, empty = shares(seen, ["0", "1", "rare", "unknown", None], DAY)
    assert slow + 0.1 < rare < quick - 0.1
    assert unknown == empty == estimate_lag(*seen[:2]).reported_by(np.array(DAY))


@pytest.mark.parametrize("apps", [1, 2, 20, 1000])
def test_apps_that_do_not_differ_share_the_overall_curve(apps):
    assert [estimate_app_lags(*installs([DAY] * apps, 5000 // apps, seed)) for seed in range(5)] == [None] * 5


@pytest.mark.parametrize("apps", [[], [None] * 100, ["a", "b"] * 50])
def test_no_installs_no_apps_or_instant_installs_give_no_curves(apps):
    assert estimate_app_lags(np.zeros(len(apps)), np.full(len(apps), DAY), pa.array(apps, pa.string())) is None


def test_the_order_of_the_installs_does_not_matter():
    lags, ages, apps = installs([HOUR, DAY, 3 * DAY] * 10, 60)
    order = np.random.default_rng(1).permutation(len(lags))
    assert estimate_app_lags(lags[order], ages[order], apps.take(order)) == estimate_app_lags(lags, ages, apps)


def test_a_missing_day_of_installs_costs_each_app_its_own_share():
    seen = installs([HOUR, 2 * DAY], 4000)
    curves = {"lag": estimate_lag(*seen[:2]), "app_lags": estimate_app_lags(*seen)}
    maturity = Maturity(now=epoch_seconds(march(20)), final=False, window_days=14, gaps=(march(5),), **curves)
    completeness = maturity.completeness(np.full(2, epoch_seconds(march(4))), pa.array(["0", "1"]))
    assert completeness == pytest.approx([1, 1 - (np.exp(-0.5) - np.exp(-1))], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("role", "quick", "slow"), [("app", 1, 1), ("campaign", 1, 1), (None, 1.55, 0.45)])
def test_labels_are_corrected_by_the_app_or_campaign_even_where_it_is_no_field(make_project, role, quick, slow):
    random, clicks, conversions = np.random.default_rng(0), [], []
    for number, (game, longest) in enumerate([("quick", HOUR), ("slow", 3 * DAY)] * 2500):
        time = at(1, hours=0, seconds=int(random.uniform(0, 6 * DAY)))
        clicks.append(event(str(number), time, game=game, ad=game))
        installed = time + (at(1, seconds=int(random.uniform(0, longest))) - at(1))
        if number % 4 < 2 and installed < at(7, hours=0):
            conversions.append(event(f"i{number}", installed, str(number)))
    roles = {role: "game"} if role else {}
    logs = {"clicks": with_roles(CLICKS, impression_id=None, **roles), "conversions": CONVERSIONS}
    project = load(make_project, logs, {"clicks": clicks, "conversions": conversions})
    stored = project.lake.ensure(examples_step(project, "cvr", march(6)))
    examples = load_examples(project.lake, stored)

    recent = examples.take(examples.days >= np.datetime64(march(5)))
    games = np.array(recent.rows["c_ad"].to_pylist())
    rates = [np.average(recent.labels[own], weights=recent.weights[own]) for own in (games == "quick", games == "slow")]
    assert rates == pytest.approx([0.5 * quick, 0.5 * slow], abs=0.06)
    assert (EXAMPLES.result(stored).app_lags is None) == (role is None)
