"""Threads stand in for the shards."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.sparse import random_array

from installcast.solver import Design, fit_joint


def problem(rows=6000):
    random = np.random.default_rng(0)
    sizes = {"user": 300, "site": 5, "ad": 20}
    codes = {name: random.integers(size, size=rows) for name, size in sizes.items()}
    tastes, traits = random.normal(size=(300, 2)), random.normal(size=(20, 2))
    margins = 0.3 * codes["site"] - 1 + (tastes[codes["user"]] * traits[codes["ad"]]).sum(axis=1)
    design = Design.of(codes | {"apps": random_array((rows, 30), density=0.1, format="csr", rng=random)}, sizes)
    return design, random.random(rows) < 1 / (1 + np.exp(-margins)), random.uniform(0.5, 2, rows)


def test_unequal_shards_fit_the_model_of_one_process():
    design, labels, weights = problem()
    options = {"request": ["user", "apps"], "ad": ["ad"], "rank": 4, "sweeps": 15, "tolerance": 1e-5}
    shards, barrier, sent = [slice(0, 500), slice(500, 4000), slice(4000, None)], threading.Barrier(3, timeout=300), {}

    def fit_shard(rows):
        def over_shards(sums):
            sent[rows.start] = sums
            barrier.wait()
            total = sum(sent[each.start] for each in shards)
            barrier.wait()
            return total

        return fit_joint(design.take(rows), labels[rows], row_weights=weights[rows], over_shards=over_shards, **options)

    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(fit_shard, shards))
    whole = fit_joint(design, labels, row_weights=weights, **options)
    assert whole.rank == fits[0].rank > 0
    assert all(np.array_equal(each.log_odds(design), fits[0].log_odds(design)) for each in fits)
    np.testing.assert_allclose(fits[0].log_odds(design), whole.log_odds(design), atol=4e-5)
    np.testing.assert_allclose(np.concatenate([each.left_out for each in fits]), whole.left_out, atol=4e-5)
