"""The auction of a ranker that explores: a share of the requests rank by a draw from the models' uncertainty.

A draw multiplies each ad's eCPM by exp(deviation x a standard normal), independently. That is Thompson sampling with
the posterior of the ad's own weights, carried from the log odds to the log eCPM to first order.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from installcast.schema.hashing import stable_hash
from installcast.serving.messages import RankedAd
from installcast.solver.kernels import Doubles

_QUANTILES = (np.arange(64) + 0.5) / 64
_REACH = 4.5  # deviations, beyond which a draw is taken never to lie


class Bidders(NamedTuple):
    ecpms: Doubles
    deviations: Doubles  # of the log eCPM
    offer: Callable[[int], RankedAd]  # by position among these


class Explored(NamedTuple):
    winners: list[RankedAd]
    explored: bool
    propensity: float | None


def deviations(probabilities: Doubles, variances: Doubles) -> Doubles:
    """From models x ads. A variance is that of the log odds, or 0 where the model is no factor of the ad's eCPM."""
    return np.asarray(np.sqrt((variances * np.square(1 - probabilities)).sum(axis=0)))


def certain(offers: Sequence[RankedAd]) -> Bidders:
    return Bidders(np.array([each.ecpm for each in offers]), np.zeros(len(offers)), offers.__getitem__)


def explore(groups: Sequence[Bidders], k: int, reserve_ecpm: float, share: float, request_id: str | None) -> Explored:
    """A request with an id gets the same draw every time. The reserve holds for the eCPM itself, not for the draw."""
    ecpms = np.concatenate([group.ecpms for group in groups])
    able = np.flatnonzero((ecpms >= reserve_ecpm) & (ecpms > 0))
    if not len(able):
        return Explored([], False, None)
    means, spreads = np.log(ecpms[able]), np.concatenate([group.deviations for group in groups])[able]
    random = np.random.default_rng(None if request_id is None else stable_hash(request_id))
    explored = bool(random.random() < share)
    drawn = means + spreads * random.standard_normal(len(able)) if explored else means
    order = np.argsort(-drawn, kind="stable")[: k + 1].tolist()

    starts, winners = np.cumsum([0, *(len(group.ecpms) for group in groups)]), []
    for own, runner_up in zip(order[:k], [*order[1:], None], strict=False):
        group = int(np.searchsorted(starts, able[own], side="right")) - 1
        winner = groups[group].offer(int(able[own] - starts[group]))
        keeping_its_place = 0 if runner_up is None else float(np.exp(drawn[runner_up] - drawn[own]))
        winner.price = winner.bid * min(max(keeping_its_place, reserve_ecpm / winner.ecpm), 1)
        winners.append(winner)
    greedy = order[0] == int(np.argmax(means))
    return Explored(winners, explored, (1 - share) * greedy + share * chance_to_lead(order[0], means, spreads))


def chance_to_lead(ad: int, means: Doubles, spreads: Doubles) -> float:
    """That the ad's draw is the highest: the mean, over its own draws, of the chance that all others fall below."""
    others = np.arange(len(means)) != ad
    if spreads[ad]:
        # Only draws that can lead are taken, so a long shot is measured as finely as a favourite.
        lowest = (means - _REACH * spreads)[others].max(initial=-np.inf)
        tail = max(float(ndtr((means[ad] - lowest) / spreads[ad])), 1e-300)
        draws = means[ad] - spreads[ad] * ndtri(tail * _QUANTILES)
    else:
        tail, draws = 1.0, means[ad : ad + 1]
    close = others & (spreads > 0) & (means + _REACH * spreads > draws[-1])
    below = log_ndtr((draws[:, None] - means[close]) / spreads[close]).sum(axis=1)
    return tail * float(np.exp(below).mean())
