"""SQL that several features share. Every sum is of integers, so the order of rows cannot change a result."""

from collections.abc import Sequence
from datetime import date

from installcast.schema.ids import canonical_id_sql

HAPPENED_ON = "CAST(event_time AS DATE)"
# Shares of a topic and weights of a word are stored as whole numbers, in these parts of one.
PARTS = 1000


def total(expression: str) -> str:
    return f"CAST(SUM({expression}) AS BIGINT)"


def ratio(numerator: str, denominator: object) -> str:
    """A quotient in floating point, which is empty where the denominator is 0."""
    return f"(CAST({numerator} AS DOUBLE) / NULLIF({denominator}, 0))"


def days_before(day: date, moment: str) -> str:
    return f"GREATEST(DATE_DIFF('day', {moment}, DATE '{day}'), 0)"


def decayed_weight(day: date, half_life_days: float) -> str:
    """The sum of the column `weight`, halved for every `half_life_days` from `happened_on` to `day`."""
    decay = f"POWER(0.5, {ratio(days_before(day, 'happened_on'), half_life_days)})"
    return total(f"CAST(ROUND(weight * {decay}) AS BIGINT)")


def lift(actual: str, expected: str) -> str:
    """(actual + 2) / (expected + 2): the mean of a rate relative to the usual one, under a Gamma(2, 2) prior."""
    return ratio(f"{actual} + 2", f"COALESCE({expected}, 0) + 2")


def doublings(rate: str) -> str:
    """A positive number's nearest power of two, as text."""
    return f"CAST(CAST(ROUND(LOG2({rate})) AS INTEGER) AS VARCHAR)"


def counts_by(column: str, streams: Sequence[str]) -> str:
    """Rows of `entity` and a count for each stream. An entity has one row for each stream that it is in."""
    selects = []
    for stream in streams:
        counts = ", ".join(f"{'COUNT(*)' if other == stream else '0'} AS {other}" for other in streams)
        ids = f"(SELECT {canonical_id_sql(column)} AS entity FROM {stream}) AS ids"
        selects.append(f"SELECT entity, {counts} FROM {ids} WHERE entity IS NOT NULL GROUP BY entity")
    return " UNION ALL ".join(selects)


def top_two(scores: str, owner: str) -> str:
    """Each owner's `best` and `second_best` topic and `best_score`, from rows of (owner, topic, score).

    Of topics that tie, the first in the alphabet wins.
    """
    return f"""
        SELECT {owner}, MAX(score) AS best_score,
            MAX(CASE WHEN place = 1 THEN topic END) AS best, MAX(CASE WHEN place = 2 THEN topic END) AS second_best
        FROM (
            SELECT {owner}, topic, score, ROW_NUMBER() OVER (PARTITION BY {owner} ORDER BY score DESC, topic) AS place
            FROM ({scores}) AS scores) AS places
        WHERE place <= 2 GROUP BY {owner}"""
