from dataclasses import replace

import numpy as np
import pytest

from installcast.crosses import gbdt, mlp, mlp_ranking, residual
from installcast.crosses.mlp_network import Network
from installcast.metrics import log_loss, sigmoid
from tests.crosses.planted import SIZES, problem

PLAIN, XOR = ("age", "category"), ("colour", "theme")


@pytest.fixture(autouse=True)
def one_thread():
    with mlp._one_thread():
        yield


@pytest.fixture(scope="module")
def planted():
    return {"global": problem(20_000, {PLAIN: 0.7, XOR: 0.5})}


@pytest.mark.parametrize("method", [gbdt, mlp, residual])
def test_a_method_ranks_planted_pairs_first_and_does_so_every_time(method, planted):
    proposals = method.propose(planted, 5)

    assert set(proposals["global"][:2]) == {PLAIN, XOR}
    assert len(proposals["global"]) <= 5
    assert method.propose(planted, 5) == proposals


def test_trees_do_not_favour_a_field_for_its_many_values():
    sizes = SIZES | {"noise": 3000, "more_noise": 1000}

    assert gbdt.propose({"global": problem(20_000, {XOR: 0.4}, sizes=sizes)}, 60)["global"][0] == XOR


def test_the_residual_test_finds_a_pair_of_fields_with_thousands_of_values():
    sizes = SIZES | {"campaign": 3000, "site": 2000}
    planted = problem(80_000, {("campaign", "site"): 1.0}, sizes=sizes)

    assert residual.propose({"global": planted}, 60)["global"][0] == ("campaign", "site")


def test_twins_of_a_strong_pair_do_not_crowd_out_a_weak_one():
    planted = problem(30_000, {("advertiser", "slot"): 1.0, XOR: 0.15})

    assert residual.propose({"global": planted}, 2)["global"] == [("advertiser", "slot"), XOR]


def test_the_quadratic_regression_reads_products_out_of_hidden_units(planted):
    whole = planted["global"]
    age, category, colour, theme, slot = map(whole.design.column, ("age", "category", "colour", "theme", "slot"))
    cancelled = 3.0 * (slot == age)
    hidden = np.column_stack([(age == 1) * (category < 4), colour * theme, 5.0 * slot, cancelled, cancelled])

    ranked = mlp_ranking.rank_pairs(whole, hidden.astype(np.float32), np.array([1, -2, 1, 1, -1], np.float32), 2)

    assert ranked == [XOR, PLAIN]


def test_fine_tuning_the_global_network_beats_a_small_verticals_own():
    whole = problem(30_000, {PLAIN: 0.7, XOR: 0.5}, verticals=(0.96, 0.04))
    small = whole.take(whole.rows_of("news"))
    offsets = whole.baseline.fit.margins(small.design)

    shared, _ = Network(whole, mlp.SCHEDULE).trained(whole, whole.baseline.margins, mlp.SCHEDULE)
    _, transferred = shared.trained(small, offsets, mlp.fine_tuning(mlp.SCHEDULE))
    _, alone = Network(small, mlp.SCHEDULE).trained(small, offsets, mlp.SCHEDULE)

    assert transferred < alone


def test_a_network_reads_the_known_crosses():
    sizes = {"first": 20, "second": 20}
    whole = problem(20_000, {("first", "second"): 1.0}, sizes=sizes)
    offsets, tuning = whole.baseline.margins, ~whole.is_training
    brief = replace(mlp.SCHEDULE, l2=1, damping=10, most_steps=120)

    _, without = Network(whole, brief).trained(whole, offsets, brief)
    _, with_cross = Network(replace(whole, known=(("first", "second"),)), brief).trained(whole, offsets, brief)

    assert with_cross < min(without, 0.95 * log_loss(whole.labels[tuning], sigmoid(offsets[tuning])))
