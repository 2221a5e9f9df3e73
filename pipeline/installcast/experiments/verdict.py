"""The paper's rule: a bucket wins only if advertiser satisfaction improves along with CPM and CVR."""

from collections.abc import Sequence

from scipy.special import bdtr

from installcast.experiments.results import METRIC_NAMES, Lift, Outcome, SampleRatio

# Strict, because the check is repeated every day and a mismatch withholds the verdict.
_MISMATCH_P_VALUE = 0.0005
# Satisfaction, the publisher's return and CVR; of each, the first that the logs allow.
_DECIDING = (("happy_spend", "cpi"), ("cpm", "yield_rate", "ctr"), ("cvr",))
_NEED_NO_INSTALLS = ("cpm", "ctr")


def check_sample_ratio(control_users: int, treatment_users: int, in_both: int, expected_share: float) -> SampleRatio:
    users = control_users + treatment_users
    at_most = bdtr([treatment_users, control_users], users, [expected_share, 1 - expected_share])
    p_value = min(2 * float(at_most.min()), 1.0)  # twice the binomial's nearer tail
    return SampleRatio(
        control_users=control_users,
        treatment_users=treatment_users,
        users_in_both=in_both,
        expected_share=expected_share,
        observed_share=treatment_users / users,
        p_value=p_value,
        mismatch=p_value < _MISMATCH_P_VALUE,
    )


def mark_deciding(lifts: Sequence[Lift]) -> list[Lift]:
    measured = {lift.metric for lift in lifts}
    deciding = {next((metric for metric in choices if metric in measured), None) for choices in _DECIDING}
    return [lift.model_copy(update={"decides": lift.metric in deciding}) for lift in lifts]


def decide(lifts: Sequence[Lift], split: SampleRatio | None, days_to_wait: float) -> tuple[Outcome, str]:
    """`days_to_wait` is how long until the first clicks have had their whole window in which to convert."""
    if split and split.mismatch:
        return "too_early", _mismatch(split)
    deciding = [lift for lift in lifts if lift.decides]
    waiting = days_to_wait > 0
    settled = [lift for lift in deciding if not waiting or lift.metric in _NEED_NO_INSTALLS]
    if worse := [lift for lift in settled if lift.direction == ("up" if lift.metric == "cpi" else "down")]:
        return "reject", f"worse in {_listed(worse)}"
    if waiting:
        return "too_early", (
            f"installs are still coming: the first clicks reach the end of their window in {days_to_wait:.1f} days"
        )
    if unclear := [lift for lift in deciding if lift.direction == "unclear"]:
        return "too_early", f"no clear change yet in {_listed(unclear)}"
    return "promote", f"better in {_listed(deciding)}"


def describe_lift(lift: Lift) -> str:
    size = "undefined" if lift.lift is None else f"{lift.lift:+.1%}"
    return f"{size} ({'too little data' if lift.low is None else f'{lift.low:+.1%} to {lift.high:+.1%}'})"


def _listed(lifts: Sequence[Lift]) -> str:
    return ", ".join(f"{METRIC_NAMES[lift.metric]} {describe_lift(lift)}" for lift in lifts)


def _mismatch(split: SampleRatio) -> str:
    shared = f", and {split.users_in_both:,} users are in both buckets" if split.users_in_both else ""
    return (
        f"sample ratio mismatch: the bucket has {split.observed_share:.1%} of the compared users where"
        f" {split.expected_share:.1%} was expected{shared}; mend the assignment or the logging, or set"
        " experiments.shares if this split is meant, or experiments.start if it changed during the test"
    )
