"""Rows with known interactions, whose cells have independent effects, unlike the simulator's."""

import numpy as np
from scipy.special import expit

from installcast.crosses.search_data import SearchData
from installcast.datasets.split import GATE, PART_OF_FOLD, assign_folds
from installcast.solver import Design, narrow

SIZES = {"age": 6, "category": 10, "colour": 2, "theme": 2, "advertiser": 20, "campaign": 200, "slot": 8, "city": 300}


def draw(rows, crosses, *, seed=0, rate=0.2, sizes=SIZES, users=None, user_spread=0.0, verticals=(1.0,)):
    """Codes, labels, users and verticals. `crosses` maps a cross to its spread, or to a spread for each vertical."""
    random = np.random.default_rng(seed)
    codes = {name: random.choice(size, rows, p=_shares(size)) for name, size in sizes.items()}
    user = np.arange(rows) if users is None else random.integers(users, size=rows)
    for name in {"age", "city"} & codes.keys():
        codes[name] = codes[name][user]
    if "advertiser" in codes:
        codes["advertiser"] = codes["campaign"] % sizes["advertiser"]
    vertical = random.choice(len(verticals), rows, p=verticals).astype(np.int32)
    margins = np.log(rate / (1 - rate)) + random.normal(0, user_spread, rows)[user]
    for name, size in sizes.items():
        margins += random.normal(0, 0.25 * (size > 2), size)[codes[name]]
    for cross, spread in crosses.items():
        table = random.normal(size=[sizes[name] for name in cross])
        for axis in range(len(cross)):  # no field or pair within it has an effect through it
            table -= table.mean(axis=axis, keepdims=True)
        effects = (table / table.std())[tuple(codes[name] for name in cross)]
        margins += np.broadcast_to(spread, len(verticals))[vertical] * effects
    return codes, (random.random(rows) < expit(margins)).astype(float), user, vertical


def problem(rows, crosses, *, sizes=SIZES, **options):
    codes, labels, users, verticals = draw(rows, crosses, sizes=sizes, **options)
    design = Design(tuple(sizes), tuple(narrow(codes[name], sizes[name]) for name in sizes), tuple(sizes.values()))
    fold = assign_folds(users, 0)
    whole = SearchData(design, labels, np.ones(rows), users, fold, verticals, ("mail", "news", "sports"))
    return whole.take(PART_OF_FOLD[fold] != GATE)


def _shares(size):
    shares = np.ones(size) if size <= 20 else 1 / np.arange(1, size + 1)
    return shares / shares.sum()
