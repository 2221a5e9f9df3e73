"""The correction of CVR for clicks with no user: one for all, and one for each campaign, so that installs meet counts.

A campaign's count is taken as Poisson around its expected installs times a factor. The factors have a gamma prior,
whose spread is what the campaigns show beyond chance, so a campaign with few installs stays near the overall one.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from installcast.datasets.counts import Counted
from installcast.metrics import sigmoid
from installcast.model import CrossEncoder, Field, Model, TableTerm, Vocabulary

_LEAST_INSTALLS = 30
_NEWTON_STEPS = 15


@dataclass(frozen=True)
class CountsFit:
    installs: float  # in the counts
    expected: float  # by the model of the clicks that are matched
    corrections: Model | None  # to be added to it; None on too little evidence


def fit_counts(model: Model, counted: Counted) -> CountsFit:
    margins, weights, codes = model.margins(counted.clicks), counted.weights, counted.codes
    total, expected = float(counted.installs.sum()), float(weights @ sigmoid(margins))
    if max(total, expected) < _LEAST_INSTALLS or not min(total, expected) > 0:
        return CountsFit(total, expected, None)

    (overall,) = _shifts(margins, weights, np.zeros_like(codes), np.array([total]))
    due = np.bincount(codes, weights * sigmoid(margins + overall), counted.campaigns.size)
    # Installs whose campaign is withheld go to the campaigns that fall short, which small ones do most.
    shortfall = np.maximum(due - counted.installs, 0)
    seen = np.append(0, counted.installs[1:]) + counted.installs[0] * shortfall / (shortfall.sum() or 1)
    variance = max(float(np.sum(np.square(seen - due) - due) / np.square(due).sum()), 1e-9)
    by_campaign = _shifts(margins + overall, weights, codes, due * (1 + variance * seen) / (1 + variance * due))

    no_user = Field(name="no user (counts)", column="user_id", side="user", corrects=True)
    campaign = Field(name="campaign (counts)", column=counted.campaign_column, side="demand", corrects=True)
    known = np.arange(1, counted.campaigns.size)
    cross = CrossEncoder.learn(known, np.ones_like(known), min_count=1)
    crossed = np.zeros(cross.size)
    crossed[cross.encode(known, np.ones_like(known))] = by_campaign[1:]
    encoders = {no_user.name: Vocabulary(("",), np.ones(1, np.int32)), campaign.name: counted.campaigns}
    terms = (
        TableTerm((no_user.name,), 1, np.array([0, overall])),
        TableTerm((campaign.name, no_user.name), 2, crossed, cross),
    )
    return CountsFit(total, expected, Model((no_user, campaign), (), encoders, (0.0, 0.0), terms))


def _shifts(
    margins: NDArray[np.float64], weights: NDArray[np.float64], groups: NDArray[np.intp], wanted: NDArray[np.floating]
) -> NDArray[np.float64]:
    """What to add to each group's margins for its weighted scores to sum to `wanted`."""
    shifts = np.zeros(len(wanted))
    for _ in range(_NEWTON_STEPS):
        scores = sigmoid(margins + shifts[groups])
        excess = np.bincount(groups, weights * scores, len(wanted)) - wanted
        shifts -= np.clip(excess / (np.bincount(groups, weights * scores * (1 - scores), len(wanted)) + 1e-12), -1, 1)
    return shifts
