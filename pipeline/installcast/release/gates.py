"""The gates. Each holds one model's scores to a limit, and fails only when its whole interval lies beyond it.

A gate is a function of an `Evaluation`, which returns None where it does not apply. The lists at the end name them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from installcast.config.release import Gates
from installcast.datasets import Examples
from installcast.metrics import Interval, auc_interval, log_loss, ratio_interval, row_losses, sigmoid
from installcast.model import Model
from installcast.release.bias import bias_interval, slice_biases
from installcast.release.records import GateOutcome, GateResult
from installcast.release.scoring import Scored
from installcast.schema.roles import Task

_NARROWED = 3  # times fewer ads


@dataclass(frozen=True)
class Evaluation:
    """What the gates see of one task's model."""

    task: Task
    model: Model
    held_out: Scored
    limits: Gates
    training: Scored | None = None
    # The baselines' scores of the held-out rows. NaN marks a row that cannot be compared.
    champion: Scored | None = None
    production: Scored | None = None
    resplit: Scored | None = None  # stands in for `held_out` against a champion that was split otherwise
    renumbered: bool = False  # the rows that the champion learnt from can no longer be told
    max_overfit: float = math.inf
    auc_floor: float | None = None  # of a champion: the lower bound of its AUC when it was released
    max_auc_drop: float = 0
    earlier: Examples | None = None  # rows of days before the held-out ones, which show how much days differ
    window: Examples | None = None  # as `earlier`, with the days before a shift
    market_moved: bool = False  # since the models were trained, so a slice that both get wrong says nothing of either

    def auc(self, scored: Scored) -> Interval:
        examples = scored.examples
        return auc_interval(examples.labels, scored.scores, examples.users, examples.weights, self.limits.confidence)

    def too_few_positives(self, scored: Scored) -> str | None:
        count, least = scored.positives, self.limits.min_positives
        return f"{count} positives, where release.gates.min_positives is {least}" if count < least else None

    def result(self, gate: str, outcome: GateOutcome, interval: Interval, limit: str, finding: str) -> GateResult:
        bounded = math.isfinite(interval.low) and math.isfinite(interval.high)
        return GateResult(
            gate=gate,
            task=self.task,
            outcome=outcome,
            value=interval.estimate if math.isfinite(interval.estimate) else None,
            interval=(interval.low, interval.high) if bounded else None,
            limit=limit,
            reason=f"too little evidence: {finding}" if outcome == "insufficient" else finding,
        )

    def passed_unless(self, failed: bool, gate: str, interval: Interval, limit: str, finding: str) -> GateResult:
        if not failed and (too_few := self.too_few_positives(self.held_out)):
            return self.result(gate, "insufficient", interval, limit, too_few)
        return self.result(gate, "failed" if failed else "passed", interval, limit, finding)


Gate = Callable[[Evaluation], GateResult | None]


def apply_gates(gates: Sequence[Gate], evaluation: Evaluation) -> dict[str, GateResult]:
    """The results by the gate's name."""
    return {result.gate: result for gate in gates if (result := gate(evaluation))}


def constant(evaluation: Evaluation) -> GateResult:
    """The one gate that needs evidence in favour, since it alone vouches for a first model."""
    scored, limits = evaluation.held_out, evaluation.limits
    increase = _loss_increase(scored, scored.constant, limits.confidence)
    gain, least = Interval(-increase.estimate, -increase.high, -increase.low), limits.min_gain
    enough = not evaluation.too_few_positives(scored)
    outcome: GateOutcome = "insufficient"
    if evaluation.task == "value":  # a bid needs one even where no field predicts it
        least = -limits.max_loss_increase
        shown = gain.estimate > least and enough
    else:  # with a few dozen positives, the order of the rows is much stronger evidence than their loss
        shown = gain.estimate > least and _ranks_above_chance(scored, limits.confidence)
    if (gain.low > least and enough) or shown:
        outcome = "passed"
    elif gain.high < least and enough:
        outcome = "failed"
    finding = f"log loss is {_change(increase)} a constant's, on {scored.positives:,} positives"
    finding = finding if scored.positives else "there are no positives"
    return evaluation.result("constant", outcome, gain, f"gain of at least {least:.1%}", finding)


def overfit(evaluation: Evaluation) -> GateResult | None:
    """A model that learns each user has a wide gap and may be sound. Then it fails only if it is overconfident too."""
    if evaluation.training is None:
        return None
    seen, unseen = evaluation.auc(evaluation.training), evaluation.auc(evaluation.held_out)
    gap, limit = seen.estimate - unseen.estimate, evaluation.max_overfit
    interval = Interval(
        gap,
        gap - math.hypot(seen.estimate - seen.low, unseen.high - unseen.estimate),
        gap + math.hypot(seen.high - seen.estimate, unseen.estimate - unseen.low),
    )
    finding = f"AUC is {seen.estimate:.3f} on training rows and {unseen.estimate:.3f} on held-out ones"
    failed, shown, limits = interval.low > limit, f"gap of at most {limit:g}", evaluation.limits
    if failed and evaluation.held_out.examples.split.by != "user":
        cost = _overconfidence(evaluation.held_out, limits.confidence)
        failed = cost.low > limits.max_loss_increase
        finding += f", where log loss is {_change(cost)} that of its scores shrunk towards their mean"
        shown += f", or an increase of at most {limits.max_loss_increase:.1%}"
    return evaluation.passed_unless(failed, "overfit", interval, shown, finding)


def bias(evaluation: Evaluation) -> GateResult:
    interval = bias_interval(evaluation.held_out, evaluation.limits.confidence, evaluation.earlier)
    return _bias_within(evaluation, "bias", interval, evaluation.limits.max_bias)


def daily_bias(evaluation: Evaluation) -> GateResult:
    """Of one day. It must be surely beyond the limit, and further off than days usually are, as weekends may be."""
    scored, limits = evaluation.held_out, evaluation.limits
    unusual = _excess(bias_interval(scored, limits.confidence, evaluation.earlier)) > 1
    result = _bias_within(evaluation, "bias", bias_interval(scored, limits.confidence), limits.max_bias)
    if result.outcome == "failed" and not unusual:
        return result.model_copy(update={"outcome": "passed", "reason": f"{result.reason}, as days often differ"})
    return result


def slices(evaluation: Evaluation) -> GateResult:
    limits = evaluation.limits

    def biases_of(scored: Scored) -> dict[str, Interval]:
        return slice_biases(scored, evaluation.model, limits.min_slice_share, limits.confidence, evaluation.earlier)

    biases = biases_of(evaluation.held_out)
    if evaluation.market_moved and evaluation.champion:
        for name, theirs in biases_of(evaluation.champion).items():
            if name in biases and _excess(biases[name]) <= limits.max_bias * _excess(theirs) > limits.max_slice_bias:
                del biases[name]
    if not biases:
        task = evaluation.task
        return GateResult(gate="slices", task=task, outcome="passed", limit="none", reason="no slice is large")
    name, interval = max(biases.items(), key=lambda entry: _excess(entry[1]))
    where = f"where {name}, the worst of {len(biases)} slices, "
    return _bias_within(evaluation, "slices", interval, limits.max_slice_bias, where)


def revenue(evaluation: Evaluation) -> GateResult | None:
    """Each payer's is capped, so that one of them cannot fail the model."""
    size, examples, limits = evaluation.model.size, evaluation.held_out.examples, evaluation.limits
    if size is None or examples.revenue is None or examples.revenue_shares is None:
        return None
    sizes = size.scale * size.predict(examples.rows) if len(examples) else np.zeros(0)
    expected = evaluation.held_out.scores * sizes * examples.revenue_shares
    if examples.negative_rates is not None:
        expected = np.where(examples.labels > 0, expected, expected / examples.negative_rates)
    interval = ratio_interval(expected, np.minimum(examples.revenue, size.scale), examples.users, limits.confidence)
    if too_few := evaluation.too_few_positives(evaluation.held_out):
        return evaluation.result("revenue", "insufficient", interval, "none", too_few)
    return _bias_within(evaluation, "revenue", interval, limits.max_slice_bias, seen="revenue")


def champion(evaluation: Evaluation) -> GateResult | None:
    result = _no_worse_than(evaluation, "champion", evaluation.resplit or evaluation.held_out, evaluation.champion)
    if result and evaluation.renumbered:
        reason = f"{result.reason}; the champion may have learnt from these rows, which have no ids and were rewritten"
        return result.model_copy(update={"blocking": False, "reason": reason})
    return result


def production(evaluation: Evaluation) -> GateResult | None:
    result = _no_worse_than(evaluation, "production", evaluation.held_out, evaluation.production)
    return result.model_copy(update={"blocking": evaluation.limits.production == "block"}) if result else None


def auc_drop(evaluation: Evaluation) -> GateResult | None:
    if evaluation.auc_floor is None:
        return None
    interval = evaluation.auc(evaluation.held_out)
    least = evaluation.auc_floor - evaluation.max_auc_drop
    finding = f"AUC is {interval.estimate:.3f}, and was at least {evaluation.auc_floor:.3f} at the gates"
    failed = interval.high < least and not evaluation.too_few_positives(evaluation.held_out)
    if failed and (narrowed := _narrowed_ads(evaluation)):
        finding += f", but not on such traffic: {narrowed}"
        return evaluation.result("auc", "insufficient", interval, f"at least {least:.3f}", finding)
    return evaluation.passed_unless(failed, "auc", interval, f"at least {least:.3f}", finding)


def _narrowed_ads(evaluation: Evaluation) -> str | None:
    """A ranker shows the few ads that score best, and those are harder to tell apart than ads served by budget.

    Unknown ads count as all different, so a feed that has lost its ids explains no fall.
    """
    model, parts = evaluation.model, (evaluation.held_out.examples, evaluation.window)
    fields = [each for each in model.fields if each.side == "demand" and not (each.is_list or each.numeric)]
    if not (fields and evaluation.window):
        return None
    field = max(fields, key=lambda each: model.encoders[each.name].size)

    def chance_of_same_ad(examples: Examples) -> float:
        codes, shares = model.encoders[field.name].encode(examples.rows[field.column]), examples.weights
        pairs = np.square(np.bincount(codes, shares)) - np.bincount(codes, np.square(shares))
        return float(pairs[1:].sum() / shares.sum() ** 2)

    now, before = (chance_of_same_ad(part) for part in parts if part)
    if not now > _NARROWED * before > 0:
        return None
    return f"it is spread over about {1 / now:,.0f} values of {field.name}, and earlier days' over {1 / before:,.0f}"


def _bias_within(
    evaluation: Evaluation, gate: str, interval: Interval, limit: float, where: str = "", seen: str = "positives"
) -> GateResult:
    times = f"{interval.estimate:.2f} times ({interval.low:.2f} to {interval.high:.2f})"
    finding = f"{where}it expects {times} the {seen} seen"
    return evaluation.passed_unless(_excess(interval) > limit, gate, interval, f"{1 / limit:.3g} to {limit:g}", finding)


def _no_worse_than(evaluation: Evaluation, name: str, ours: Scored, baseline: Scored | None) -> GateResult | None:
    """On the rows that the baseline has scored. A doubtful loss is no reason to replace it."""
    if baseline is None:
        return None
    known = ~np.isnan(baseline.scores)
    scored, limit = ours.take(known), evaluation.limits.max_loss_increase
    increase = _loss_increase(scored, baseline.scores[known], evaluation.limits.confidence)
    too_few = evaluation.too_few_positives(scored)
    outcome: GateOutcome = "insufficient"
    if increase.low > limit and not too_few:
        outcome = "failed"
    elif increase.estimate <= limit and not too_few:
        outcome = "passed"
    finding = too_few or f"log loss is {_change(increase)} the {name} model's"
    if ours is evaluation.resplit:
        finding += f", with both trained on the champion's split by {ours.examples.split.by}"
    return evaluation.result(name, outcome, increase, f"increase of at most {limit:.1%}", finding)


def _ranks_above_chance(scored: Scored, confidence: float) -> bool:
    """The rank-sum test, counting a user's positives as one draw. AUC's own interval needs more positives."""
    examples = scored.examples
    ranks = np.unique(scored.scores, return_inverse=True)[1]
    shares = np.bincount(ranks, examples.weights) / examples.weights.sum()
    centred = np.cumsum(shares) - shares / 2 - 0.5
    positive = examples.labels > 0
    by_user = np.unique(examples.users[positive], return_counts=True)[1]
    spread = math.sqrt(np.sum(shares * centred**2) * np.sum(by_user**2))
    return bool(centred[ranks[positive]].sum() > NormalDist().inv_cdf((1 + confidence) / 2) * spread)


def _overconfidence(scored: Scored, confidence: float) -> Interval:
    """The rise in log loss over that of the same log odds, shrunk by the factor that suits these rows best."""
    labels, weights, scores = scored.examples.labels, scored.examples.weights, scored.scores
    margins, centre = logit(np.clip(scores, 1e-9, 1 - 1e-9)), logit(np.average(scores, weights=weights))
    shrunk = (sigmoid(centre + factor * (margins - centre)) for factor in np.linspace(0, 1, 21))
    return _loss_increase(scored, min(shrunk, key=lambda each: log_loss(labels, each, weights)), confidence)


def _loss_increase(scored: Scored, baseline: NDArray[np.float64], confidence: float) -> Interval:
    labels, weights = scored.examples.labels, scored.examples.weights
    if not scored.positives:
        return Interval(math.nan, -math.inf, math.inf)
    ours, theirs = (weights * row_losses(labels, scores) for scores in (scored.scores, baseline))
    return ratio_interval(ours - theirs, theirs, scored.examples.users, confidence)


def _excess(ratio: Interval) -> float:
    """The factor by which the bias is surely off, in either direction."""
    return max(ratio.low, 1 / ratio.high if ratio.high else math.inf)


def _change(increase: Interval) -> str:
    if increase.estimate > 0:
        return f"{increase.estimate:z.1%} ({increase.low:z.1%} to {increase.high:z.1%}) above"
    return f"{-increase.estimate:z.1%} ({-increase.high:z.1%} to {-increase.low:z.1%}) below"


CANDIDATE_GATES: tuple[Gate, ...] = (constant, overfit, bias, slices, revenue, champion, production)
MONITORING_GATES: tuple[Gate, ...] = (constant, daily_bias, slices, revenue, auc_drop)
