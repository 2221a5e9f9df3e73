"""Correcting a CVR model that is about to be released for the installs that come as counts."""

from installcast.datasets.counts import load_counts
from installcast.lake import Lake, Manifest
from installcast.model import Model
from installcast.model.candidate import CANDIDATES
from installcast.release.records import GateResult
from installcast.training.counts import fit_counts
from installcast.training.refit import examples_of, global_candidate_of, refitted_model

# Beyond this, the counts are more likely of other traffic, or in another unit.
_LARGEST_FACTOR = 10


def with_counts(lake: Lake, candidate: Manifest, model: Model) -> tuple[Model, list[GateResult]]:
    """A campaign spans verticals, so every vertical gets the correction of the global model."""
    counted = load_counts(lake, examples_of(lake, candidate, "cvr"))
    if counted is None:
        return model, []
    of_global = CANDIDATES.result(candidate).tasks["cvr"].from_global
    fit = fit_counts(refitted_model(lake, global_candidate_of(lake, candidate), "cvr") if of_global else model, counted)
    found = f"{counted.days} usable days have {fit.installs:,.0f} installs, where {fit.expected:,.0f} were expected"
    result = GateResult(
        gate="counts",
        task="cvr",
        outcome="insufficient",
        limit=f"{1 / _LARGEST_FACTOR:g} to {_LARGEST_FACTOR} times",
        reason=f"{found}, so clicks with no user are not corrected",
        blocking=False,
    )
    if fit.corrections is None:
        return model, [result]
    factor = fit.installs / fit.expected
    sound = 1 / _LARGEST_FACTOR <= factor <= _LARGEST_FACTOR
    reason = f"{found}, so clicks with no user convert {factor:.2f} times as often as others like them"
    changes = {"outcome": "passed" if sound else "failed", "value": factor, "reason": reason, "blocking": True}
    return model.plus(fit.corrections), [result.model_copy(update=changes)]
