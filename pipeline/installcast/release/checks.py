"""Holding scores to limits. A check fails only when its whole interval lies beyond the limit."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from installcast.config.release import Gates
from installcast.metrics import Interval, auc_interval, ratio_interval, row_losses
from installcast.model import Model
from installcast.release.bias import bias_interval, slice_biases
from installcast.release.evidence import Scored
from installcast.schema.roles import Task
from installcast.schema.verdicts import Outcome, Verdict


@dataclass(frozen=True)
class Checks:
    """The checks of one model's scores of held-out rows."""

    task: Task
    scored: Scored
    limits: Gates

    def auc(self, scored: Scored | None = None) -> Interval:
        examples, scores = (scored or self.scored).examples, (scored or self.scored).scores
        return auc_interval(examples.labels, scores, examples.users, examples.weights, self.limits.confidence)

    def constant(self) -> Verdict:
        """The one check that must be won, not merely survived, since it alone vouches for a first model."""
        increase = self._loss_increase(self.scored, self.scored.constant)
        gain, least = Interval(-increase.estimate, -increase.high, -increase.low), self.limits.min_gain
        outcome: Outcome = "insufficient"
        surely_gains = gain.low > least and not self._thin(self.scored)
        # With a few dozen positives, the order of the rows is much stronger evidence than their loss.
        if surely_gains or (gain.estimate > least and self._orders_better_than_chance()):
            outcome = "passed"
        elif gain.high < least and not self._thin(self.scored):
            outcome = "failed"
        finding = f"log loss is {_change(increase)} a constant's, on {self.scored.positives:,} positives"
        finding = finding if self.scored.positives else "there are no positives"
        return self._verdict("constant", outcome, gain, f"gain of at least {least:.1%}", finding)

    def overfit(self, trained_on: Scored, limit: float) -> Verdict:
        seen, unseen = self.auc(trained_on), self.auc()
        gap = seen.estimate - unseen.estimate
        interval = Interval(
            gap,
            gap - math.hypot(seen.estimate - seen.low, unseen.high - unseen.estimate),
            gap + math.hypot(seen.high - seen.estimate, unseen.estimate - unseen.low),
        )
        finding = f"AUC is {seen.estimate:.3f} on training users and {unseen.estimate:.3f} on held-out ones"
        return self._unless("overfit", interval.low > limit, interval, f"gap of at most {limit:g}", finding)

    def bias(self) -> Verdict:
        interval, limit = bias_interval(self.scored, self.limits.confidence), self.limits.max_bias
        finding = f"it expects {_times(interval)} the positives seen"
        return self._unless("bias", _excess(interval) > limit, interval, f"{1 / limit:.3g} to {limit:g}", finding)

    def slices(self, model: Model) -> Verdict:
        limit = self.limits.max_slice_bias
        biases = slice_biases(self.scored, model, self.limits.min_slice_share, self.limits.confidence)
        if not biases:
            return Verdict(gate="slices", task=self.task, outcome="passed", limit="none", reason="no slice is large")
        name, interval = max(biases.items(), key=lambda entry: _excess(entry[1]))
        finding = f"where {name}, the worst of {len(biases)} slices, it expects {_times(interval)} the positives seen"
        return self._unless("slices", _excess(interval) > limit, interval, f"{1 / limit:.3g} to {limit:g}", finding)

    def against(self, rival: str, rival_scores: NDArray[np.float64]) -> Verdict:
        """No worse than the rival, on the rows that it has scored. A doubtful loss is no reason to replace it."""
        known = ~np.isnan(rival_scores)
        scored, limit = self.scored.take(known), self.limits.max_loss_increase
        increase = self._loss_increase(scored, rival_scores[known])
        outcome: Outcome = "insufficient"
        if increase.low > limit and not self._thin(scored):
            outcome = "failed"
        elif increase.estimate <= limit and not self._thin(scored):
            outcome = "passed"
        finding = self._thin(scored) or f"log loss is {_change(increase)} the {rival} model's"
        return self._verdict(rival, outcome, increase, f"increase of at most {limit:.1%}", finding)

    def auc_drop(self, floor: float, limit: float) -> Verdict:
        interval = self.auc()
        finding = f"AUC is {interval.estimate:.3f}, and was at least {floor:.3f} at the gates"
        failed = interval.high < floor - limit and not self._thin(self.scored)
        return self._unless("auc", failed, interval, f"at least {floor - limit:.3f}", finding)

    def _orders_better_than_chance(self) -> bool:
        """The rank-sum test, counting a user's positives as one draw. AUC's own interval needs more positives."""
        examples = self.scored.examples
        ranks = np.unique(self.scored.scores, return_inverse=True)[1]
        shares = np.bincount(ranks, examples.weights) / examples.weights.sum()
        centred = np.cumsum(shares) - shares / 2 - 0.5
        positive = examples.labels > 0
        by_user = np.unique(examples.users[positive], return_counts=True)[1]
        spread = math.sqrt(np.sum(shares * centred**2) * np.sum(by_user**2))
        return bool(centred[ranks[positive]].sum() > NormalDist().inv_cdf((1 + self.limits.confidence) / 2) * spread)

    def _loss_increase(self, scored: Scored, rival_scores: NDArray[np.float64]) -> Interval:
        labels, weights = scored.examples.labels, scored.examples.weights
        if not scored.positives:
            return Interval(math.nan, -math.inf, math.inf)
        ours, theirs = (weights * row_losses(labels, scores) for scores in (scored.scores, rival_scores))
        return ratio_interval(ours - theirs, theirs, scored.examples.users, self.limits.confidence)

    def _thin(self, scored: Scored) -> str | None:
        """Say so if there are too few positives to judge by."""
        count, least = scored.positives, self.limits.min_positives
        return f"{count} positives, where release.gates.min_positives is {least}" if count < least else None

    def _unless(self, gate: str, failed: bool, interval: Interval, limit: str, finding: str) -> Verdict:
        if not failed and (thin := self._thin(self.scored)):
            return self._verdict(gate, "insufficient", interval, limit, thin)
        return self._verdict(gate, "failed" if failed else "passed", interval, limit, finding)

    def _verdict(self, gate: str, outcome: Outcome, interval: Interval, limit: str, finding: str) -> Verdict:
        bounded = math.isfinite(interval.low) and math.isfinite(interval.high)
        return Verdict(
            gate=gate,
            task=self.task,
            outcome=outcome,
            figure=interval.estimate if math.isfinite(interval.estimate) else None,
            interval=(interval.low, interval.high) if bounded else None,
            limit=limit,
            reason=f"too little evidence: {finding}" if outcome == "insufficient" else finding,
        )


def _excess(bias: Interval) -> float:
    """The factor by which the bias is surely off, in either direction."""
    return max(bias.low, 1 / bias.high if bias.high else math.inf)


def _times(bias: Interval) -> str:
    return f"{bias.estimate:.2f} times ({bias.low:.2f} to {bias.high:.2f})"


def _change(increase: Interval) -> str:
    if increase.estimate > 0:
        return f"{increase.estimate:z.1%} ({increase.low:z.1%} to {increase.high:z.1%}) above"
    return f"{-increase.estimate:z.1%} ({-increase.high:z.1%} to {-increase.low:z.1%}) below"
