from dataclasses import replace

import numpy as np
import pytest

from installcast.crosses.vetting import vet
from installcast.solver import Design
from tests.crosses.planted import SIZES, problem

PLAIN, XOR = ("age", "category"), ("colour", "theme")
TRIPLE = ("colour", "slot", "theme")


def vet_all_pairs(whole, verticals=("global",), top_k=60):
    return vet(whole.split_by_vertical(verticals, 10**6), {"global": whole.pairs}, top_k)


def pool_of(whole):
    return {each.fields for each in vet_all_pairs(whole)["global"]}


@pytest.mark.parametrize("field", ["advertiser", "campaign"])
def test_of_two_nested_twins_only_the_true_one_enters(field):
    assert pool_of(problem(40_000, {(field, "slot"): 0.6})) == {(field, "slot")}


def test_with_nothing_planted_almost_nothing_enters():
    assert sum(len(pool_of(problem(15_000, {}, seed=seed))) for seed in range(10)) <= 1


def test_a_planted_triple_is_grown_from_its_pair_and_borrowed():
    whole = problem(30_000, {XOR: 0.5, TRIPLE: 0.4}, verticals=(0.8, 0.2))

    vetted = vet_all_pairs(whole, ["global", "news"])

    assert [each.fields for each in vetted["global"]] == [XOR, TRIPLE]
    assert [(each.fields, each.borrowed) for each in vetted["news"]] == [(XOR, True), (TRIPLE, True)]
    assert {len(cell.codes) for cell in vetted["global"][1].strongest} == {3}


@pytest.mark.parametrize(
    ("change", "pool"),
    [
        ({"known": (XOR,)}, {TRIPLE}),
        ({"known": (TRIPLE,)}, set()),
        ({"banned": (TRIPLE,)}, {XOR}),
        ({"banned": (("slot", "theme"),)}, {XOR}),
    ],
)
def test_triples_grow_from_pins_and_obey_bans(change, pool):
    assert pool_of(replace(problem(15_000, {XOR: 0.5, TRIPLE: 0.5}), **change)) == pool


@pytest.mark.parametrize("seed", range(3))
def test_pairs_that_share_fields_make_no_triple(seed):
    pairs = {PLAIN: 0.8, ("age", "slot"): 0.5, ("category", "slot"): 0.5}

    pool = pool_of(problem(30_000, pairs, seed=seed))

    assert pool >= pairs.keys()
    assert {len(cross) for cross in pool} == {2}


def test_a_triple_does_not_stand_in_for_a_pair_that_no_method_proposed():
    whole = problem(30_000, {XOR: 0.5, ("slot", "theme"): 0.5})

    assert [each.fields for each in vet({"global": whole}, {"global": [XOR]}, 60)["global"]] == [XOR]


def test_a_pair_that_holds_in_one_vertical_is_no_triple_with_its_sites():
    whole = problem(20_000, {XOR: (0.8, 0)}, verticals=(0.5, 0.5))
    sites = whole.verticals * 2 + np.arange(len(whole)) % 2
    whole = replace(whole, design=whole.design + Design(("site",), (sites,), (4,)))

    assert [each.fields for each in vet_all_pairs(whole, ["global", "mail", "news"])["global"]] == [XOR]
    assert pool_of(whole) == {XOR, ("colour", "site", "theme")}


def test_a_cross_that_only_recognises_users_stays_out():
    whole = problem(30_000, {}, users=1500, user_spread=1.5)

    assert pool_of(whole) == set()
    by_row = replace(whole, users=np.arange(len(whole)), fold=(np.arange(len(whole)) % 7).astype(np.uint8))
    assert ("age", "city") in pool_of(by_row)


def test_rare_positives_among_sampled_negatives():
    whole = problem(300_000, {XOR: 0.6}, rate=0.002)
    sample = whole.sample(20_000)

    assert len(sample) == 20_000
    assert sample.labels.sum() == whole.labels.sum()
    assert sample.weights.sum() == pytest.approx(len(whole))
    assert pool_of(sample) == {XOR}


def test_a_sample_that_thins_both_outcomes_keeps_the_rate_from_its_first_rows_on():
    whole = problem(40_000, {})
    sample = whole.sample(4000)

    for rows in (slice(None), slice(500)):
        rate = np.average(sample.labels[rows], weights=sample.weights[rows])
        assert rate == pytest.approx(whole.labels.mean(), rel=0.02)


def test_labels_corrected_for_lag_do_not_make_a_cross_of_the_lag():
    whole = problem(40_000, {XOR: 0.4})
    completeness = np.where((whole.design.column("age") + whole.design.column("slot")) % 2, 0.3, 1.0)
    seen = whole.labels * (np.random.default_rng(5).random(len(whole)) < completeness)

    assert pool_of(replace(whole, labels=seen / completeness, weights=completeness)) == {XOR}
    assert ("age", "slot") in pool_of(replace(whole, labels=seen))


def test_the_gain_and_the_strongest_values_are_those_planted():
    whole = problem(60_000, {XOR: 0.5}, rate=0.5, sizes={"colour": 2, "theme": 2})
    chance = 1 / (1 + np.exp(-0.5))
    true_gain = 1 + (chance * np.log(chance) + (1 - chance) * np.log(1 - chance)) / np.log(2)

    (found,) = vet_all_pairs(whole)["global"]

    assert found.gain.low < true_gain < found.gain.high < 1.25 * true_gain
    weights = {cell.codes: cell.weight for cell in found.strongest}
    assert abs(weights[0, 0] + weights[1, 1] - weights[0, 1] - weights[1, 0]) == pytest.approx(2, abs=0.1)


def test_a_vertical_borrows_only_the_crosses_that_hold_for_its_users():
    whole = problem(60_000, {PLAIN: 0.6, XOR: (0.5, 0, 0)}, verticals=(0.6, 0.37, 0.03))

    vetted = vet_all_pairs(whole, ["global", "mail", "news", "sports"])

    pools = {vertical: {each.fields for each in chosen} for vertical, chosen in vetted.items()}
    assert pools == {"global": {PLAIN, XOR}, "mail": {PLAIN, XOR}, "news": {PLAIN}, "sports": {PLAIN}}
    assert [each.borrowed for each in vetted["sports"]] == [True]


def test_a_cross_whose_sign_differs_by_vertical_is_found_in_each():
    whole = problem(30_000, {XOR: (0.5, -0.5)}, verticals=(0.5, 0.5))

    vetted = vet_all_pairs(whole, ["global", "mail", "news"])

    assert [[(each.fields, each.borrowed) for each in chosen] for chosen in vetted.values()] == [
        [],
        *[[(XOR, False)]] * 2,
    ]


def test_a_known_cross_keeps_its_twins_out_and_top_k_keeps_the_best():
    whole = problem(30_000, {("advertiser", "slot"): 0.8, XOR: 0.3})

    assert pool_of(replace(whole, known=(("advertiser", "slot"),))) == {XOR}
    assert [each.fields for each in vet_all_pairs(whole, top_k=1)["global"]] == [("advertiser", "slot")]


def test_nested_constant_and_banned_pairs_are_never_tried():
    whole = problem(5000, {}, sizes={name: SIZES[name] for name in ("advertiser", "campaign", "slot")} | {"one": 1})

    assert replace(whole, banned=(("campaign", "slot"),)).pairs == (("advertiser", "slot"),)


@pytest.mark.parametrize(("derived", "chosen"), [("topic", "category"), ("category", "topic")])
def test_a_logged_field_beats_a_learnt_copy_of_it(derived, chosen):
    whole = problem(20_000, {PLAIN: 0.6})
    copy = Design(("topic",), (whole.design.column("category"),), (SIZES["category"],))

    assert pool_of(replace(whole, design=whole.design + copy, learnt_fields=frozenset([derived]))) == {("age", chosen)}


def test_no_cross_enters_by_mending_a_fields_own_effect(monkeypatch):
    monkeypatch.setattr("installcast.crosses.search_data._FIRST_L2", 5000.0)
    monkeypatch.setattr("installcast.crosses.search_data._MACKAY_ROUNDS", 0)

    assert pool_of(problem(30_000, {XOR: 0.4})) == {XOR}
