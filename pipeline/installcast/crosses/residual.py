"""Proposals from testing every pair of fields against the plain model's residuals."""

from collections.abc import Mapping

from installcast.crosses.search_data import (
    SEARCHES_AT_ONCE,
    TOLERANCE,
    DataByVertical,
    Proposals,
    SearchData,
    by_each_vertical,
)
from installcast.model import Cross
from installcast.solver import fit

# Log Bayes factors. A pair below the first cannot pass vetting; one above the second is all but sure to.
WORTH_VETTING, _CLEAR = 2.0, 15.0
RESCORED_TOGETHER = 8


def propose(by_vertical: DataByVertical, top_k: int) -> Proposals:
    return by_each_vertical(by_vertical, "residual", lambda _, data: _rank(data, top_k), SEARCHES_AT_ONCE)


def _rank(data: SearchData, top_k: int) -> list[Cross]:
    """Take the clearest pair and fit it before judging the rest, so that its twins do not crowd out weaker pairs."""
    margins = data.baseline.margins
    scores = data.first_evidence(data.pairs)
    taken: list[Cross] = []
    fresh, at_first = set(scores), _worth_vetting(scores)
    while len(taken) < top_k and (waiting := _worth_vetting(scores)):
        if waiting[0] not in fresh:
            stale = [pair for pair in waiting if pair not in fresh][:RESCORED_TOGETHER]
            scores |= data.screen.evidence(stale, *data.derivatives(margins))
            fresh.update(stale)
            continue
        evidence, l2 = scores.pop(waiting[0])
        taken.append(waiting[0])
        if evidence > _CLEAR:
            cross, weights = data.crossed(waiting[:1]), data.weights * data.is_training
            fitted = fit(cross, data.labels, l2=l2, offsets=margins, row_weights=weights, tolerance=TOLERANCE)
            margins, fresh = margins + fitted.margins(cross), set()
    # Twins fill the places that are left, so that vetting has the last word on which is best.
    return list(dict.fromkeys(taken + at_first))[:top_k]


def _worth_vetting(scores: Mapping[Cross, tuple[float, float]]) -> list[Cross]:
    return sorted((pair for pair in scores if scores[pair][0] > WORTH_VETTING), key=lambda pair: -scores[pair][0])
