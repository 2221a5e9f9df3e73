"""Each bucket against the control, in all verticals together and in each alone."""

import calendar
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import pandas as pd

from installcast.config.experiments import Experiments
from installcast.experiments.business import Logged, business_metrics
from installcast.experiments.lifts import USER_GROUPS, Arm, measure_lifts
from installcast.experiments.results import Comparison, Lift, Outcome, SampleRatio
from installcast.experiments.traffic import sum_by
from installcast.experiments.verdict import check_sample_ratio, decide, mark_deciding
from installcast.lake.engine import Engine
from installcast.schema.columns import sql_text
from installcast.schema.days import SECONDS_PER_DAY, start_of


@dataclass(frozen=True)
class ABTest:
    """A bucket and the control as far as they can be compared. `users` is by group, with a column for each."""

    bucket: str
    vertical: str | None
    cells: pd.DataFrame
    users: pd.DataFrame
    users_in_both: int
    expected_share: float
    first: datetime
    last: datetime


class ABResult(NamedTuple):
    lifts: list[Lift]
    sample_ratio: SampleRatio
    verdict: Outcome
    reason: str


def judge(ab_test: ABTest, logged: Logged, rules: Experiments, mature_until: float, tests: int = 1) -> ABResult:
    """Clicks up to `mature_until`, in epoch seconds, have had their window. `tests` share the error rate."""
    control, treatment = (
        Arm(ab_test.cells[ab_test.cells["bucket"] == name], ab_test.users.loc[ab_test.users[side] > 0, side])
        for side, name in (("control", rules.control), ("treatment", ab_test.bucket))
    )
    lifts = mark_deciding(measure_lifts(control, treatment, logged, rules.tolerance, (1 - rules.confidence) / tests))
    split = check_sample_ratio(
        int(control.total("users")), int(treatment.total("users")), ab_test.users_in_both, ab_test.expected_share
    )
    days_to_wait = (calendar.timegm(ab_test.first.timetuple()) - mature_until) / SECONDS_PER_DAY
    # A log of clicks holds only those who clicked, and a better model has more of them.
    return ABResult(lifts, split, *decide(lifts, split if logged.impressions else None, days_to_wait))


def compare(ab_test: ABTest, logged: Logged, rules: Experiments, mature_until: float, tests: int) -> Comparison:
    metrics = {
        row.bucket: row.model_copy(update={"vertical": ab_test.vertical})
        for row in business_metrics(ab_test.cells, ["bucket"], logged, rules)
    }
    return Comparison(
        bucket=ab_test.bucket,
        vertical=ab_test.vertical,
        first_day=ab_test.first.date(),
        last_day=ab_test.last.date(),
        control=metrics[rules.control],
        treatment=metrics[ab_test.bucket],
        **judge(ab_test, logged, rules, mature_until, tests)._asdict(),
    )


def ab_tests(
    engine: Engine, bucket: str, logged: Logged, rules: Experiments, expected_share: float
) -> Iterator[ABTest]:
    """From the view `traffic`: all verticals together, and then each if there are several."""
    _define_compared(engine, bucket, logged, rules)
    spans = engine.rows(
        """SELECT vertical, MIN(serve_time) AS earliest, MAX(serve_time) AS latest FROM compared
           GROUP BY vertical HAVING COUNT(DISTINCT bucket) = 2 ORDER BY vertical"""
    )
    if not spans:
        return
    names = ", ".join(sql_text(span["vertical"]) for span in spans)
    engine.define("contested", f"SELECT * FROM compared WHERE vertical IN ({names})")
    cells = sum_by(engine, "contested", ["vertical", "bucket", "user_group", "campaign"])

    def ab_test(vertical: str | None, chosen: list[dict[str, Any]], users: pd.DataFrame) -> ABTest:
        return ABTest(
            bucket,
            vertical,
            cells if vertical is None else cells[cells["vertical"] == vertical],
            users.set_index("user_group"),
            int(users["in_both"].sum()),
            expected_share,
            min(span["earliest"] for span in chosen),
            max(span["latest"] for span in chosen),
        )

    yield ab_test(None, spans, _count_users(engine, bucket, "user_group"))
    if len(spans) > 1:
        users = _count_users(engine, bucket, "vertical, user_group")
        yield from (ab_test(span["vertical"], [span], users[users["vertical"] == span["vertical"]]) for span in spans)


def _define_compared(engine: Engine, bucket: str, logged: Logged, rules: Experiments) -> None:
    """The two buckets' rows, in each vertical from the first to the last moment at which `bucket` served there."""
    unit = "user_key" if logged.users else "row_key"
    since = f"AND serve_time >= TIMESTAMP '{start_of(rules.start)}'" if rules.start else ""
    # Bits from the middle of the hash, since an ad server may have chosen the bucket by either end of it.
    engine.define(
        "compared",
        f"""SELECT traffic.vertical, bucket, serve_time, impressions, clicks, installs, matured_clicks, spend,
                target_cpi, CASE WHEN clicks + installs > 0 OR spend <> 0 THEN campaign END AS campaign,
                {unit} AS unit, ({unit} >> 24) % {USER_GROUPS} AS user_group
            FROM traffic JOIN (
                SELECT vertical, MIN(serve_time) AS earliest, MAX(serve_time) AS latest FROM traffic
                WHERE bucket = {sql_text(bucket)} {since} GROUP BY vertical) AS spans
                ON spans.vertical = traffic.vertical AND serve_time BETWEEN earliest AND latest
            WHERE bucket IN ({sql_text(bucket)}, {sql_text(rules.control)}) AND {unit} IS NOT NULL""",
    )


def _count_users(engine: Engine, bucket: str, keys: str) -> pd.DataFrame:
    treated = f"CASE WHEN bucket = {sql_text(bucket)} THEN 1 ELSE 0 END"
    users: pd.DataFrame = engine.query(
        f"""SELECT {keys}, COUNT(CASE WHEN only_treated = 0 THEN 1 END) AS control,
                COUNT(CASE WHEN ever_treated = 1 THEN 1 END) AS treatment,
                COUNT(CASE WHEN ever_treated > only_treated THEN 1 END) AS in_both
            FROM (
                SELECT {keys}, MIN({treated}) AS only_treated, MAX({treated}) AS ever_treated
                FROM contested GROUP BY {keys}, unit) AS units
            GROUP BY {keys} ORDER BY {keys}"""
    ).to_pandas()
    return users
