"""The gate on new campaigns, whose tracking is the likeliest to be broken and which no older model can judge.

They are held to the older campaigns' rate on the same days, with labels corrected for lag. Campaigns differ widely, so
the count of positives is taken as negative binomial, with the spread that the older ones show. One poor campaign is
then no evidence, and several with next to no positives are.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from installcast.config.release import Gates
from installcast.datasets import Examples
from installcast.model import Field
from installcast.model.encoding import split_dictionary
from installcast.release.bias import LONGEST_VALUE, effective_count, excess_variance
from installcast.release.records import GateResult
from installcast.schema.days import day_key
from installcast.schema.roles import STREAMS, Task

GATE = "new_campaigns"

_NEW_DAYS = 14
# Campaigns' rates are taken to differ by this much of their mean, until several show otherwise.
_USUAL_SPREAD = 1.0
_NAMED = 3


class _Launch(NamedTuple):
    """The values of a field that were first seen on or after a day."""

    field: str
    since: date
    size: int
    largest: list[str]
    share: float  # of the traffic since then
    expected: float
    seen: float
    variance: float  # of the true positives over those expected

    def bias(self, quantile: float) -> float:
        """Expected positives over the true mean at which as few as were seen would have that chance."""
        shape = 1 / self.variance
        chance = float(betaincinv(shape, self.seen + 1, quantile))
        return self.expected * chance / (shape * (1 - chance))


def new_campaigns(
    task: Task, examples: Examples, fields: Sequence[Field], limits: Gates, accepted: date | None
) -> GateResult | None:
    """Any of `fields` may name the campaign. Those launched by the day `accepted` count as older ones."""
    launches = [each for field in fields for each in _launches(examples, field, accepted)] if len(examples) else []
    launches = [each for each in launches if each.share >= limits.min_slice_share]
    if not launches:
        return None
    tail, limit = (1 - limits.confidence) / len(launches), limits.max_new_campaign_bias
    worst = max(launches, key=lambda each: (each.bias(tail), -each.size))
    failed, (parents, outcomes) = worst.bias(tail) > limit, STREAMS[task]
    named = ", ".join(worst.largest) + (f" and {worst.size - _NAMED:,} more" if worst.size > _NAMED else "")
    reason = (
        f"the new campaigns since {day_key(worst.since)} ({worst.field} {named}) have {worst.share:.0%} of the"
        f" {parents} and {worst.seen:,.0f} {outcomes}, where the older ones' rate would have given"
        f" {worst.expected:,.0f} by now"
    )
    return GateResult(
        gate=GATE,
        task=task,
        outcome="failed" if failed else "passed",
        value=worst.expected / worst.seen if worst.seen else None,
        limit=f"at least 1/{limit:g} of that",
        reason=reason + (f"; their {outcomes} are probably not being tracked" if failed else ""),
    )


def _launches(examples: Examples, field: Field, accepted: date | None) -> Iterator[_Launch]:
    codes, values = split_dictionary(examples.rows[field.column])
    first_day = examples.days.min()
    day_of_row = (examples.days - first_day).view(np.int64)
    days = first_day + np.arange(day_of_row.max() + 1)
    weights, positives = examples.weights, examples.weights * examples.labels
    first_seen = np.full(len(values), len(days))
    np.minimum.at(first_seen, codes, day_of_row)
    for start in np.unique(first_seen[(first_seen > 0) & (first_seen < len(days))]).tolist():
        since = days[start].item()
        if (days[-1].item() - since).days >= _NEW_DAYS or (accepted and since <= accepted):
            continue
        new = first_seen[codes] >= start
        older = ~new & (day_of_row >= start)
        older_weight, older_positives = (np.bincount(day_of_row, each * older) for each in (weights, positives))
        if not older_positives.any():
            continue
        expected = weights * (older_positives / np.maximum(older_weight, 1e-12))[day_of_row]
        of_new, of_older = (np.bincount(codes, expected * rows) for rows in (new, older))
        if not of_new.any():
            continue
        spread = excess_variance(
            np.bincount(codes, weights * ~new), np.bincount(codes, positives * ~new), _USUAL_SPREAD
        )
        largest = np.argsort(-of_new, kind="stable")[: min(_NAMED, np.count_nonzero(of_new))]
        yield _Launch(
            field=field.name,
            since=since,
            size=int(np.count_nonzero(of_new)),
            largest=[str(values[code].as_py())[:LONGEST_VALUE] for code in largest.tolist()],
            share=float(weights[new].sum() / weights[new | older].sum()),
            expected=math.fsum(of_new),
            seen=float(round(positives[new].sum())),
            variance=spread / effective_count(of_new) + spread / effective_count(of_older) + 1 / older_positives.sum(),
        )
