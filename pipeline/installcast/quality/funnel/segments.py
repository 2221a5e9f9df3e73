"""Finding the values of a field whose clicks lack the conversions that went unmatched."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from installcast.lake import EVENTS
from installcast.lake.engine import DuckDB
from installcast.quality.funnel.result import Funnel, Segment, count_unmatched
from installcast.quality.funnel.sources import FunnelSources
from installcast.quality.profiling import listed_value
from installcast.quality.sampling_noise import count_ceiling, fewest
from installcast.schema.days import shift, start_of

_SMALLEST_SHARE = 0.02  # of the clicks
_MOST_SHOWN = 12
_SAMPLED_CLICKS = 200_000
# Sound segments differ in their rates too. A smaller gap counts only where the unmatched conversions have the value.
_RATE_RATIO, _RATE_RATIO_IF_SHARED = 1 / 3, 0.6

StatusCounts = dict[str, int]


def find_segments(engine: DuckDB, sources: FunnelSources, funnel: Funnel) -> list[Segment]:
    """Those that lack conversions come first, then those with clicks that have no id, and then the largest."""
    headers = _fields(engine, sources)
    if not (headers and funnel.clicks):
        return []
    segments = []
    by_column = _count_conversions(engine)
    for column, values in _count_clicks(engine, sources, funnel, list(headers)).items():
        shared = _shared_counts(column, [row["value"] for row in values], by_column)
        for row in values:
            conversions = None if shared is None else shared.get(row["value"].lower(), {})
            segments.append(_segment(headers[column], row, conversions, funnel))
    no_id_share = funnel.clicks_without_id / funnel.clicks
    segments.sort(
        key=lambda each: (
            -round(each.missing),
            not each.without_id > count_ceiling(no_id_share, each.clicks + each.without_id),
            each.conversions is None,
            -each.without_id,
            -each.clicks,
            each.name,
        )
    )
    return segments[:_MOST_SHOWN]


def explained_by_missing_ids(funnel: Funnel) -> float:
    """How many unmatched conversions the clicks with no id may have earned, at up to twice the others' rate."""
    with_id = funnel.clicks - funnel.clicks_without_id
    return 2 * funnel.clicks_without_id * funnel.conversions.get("credited", 0) / with_id if with_id else 0


def _fields(engine: DuckDB, sources: FunnelSources) -> dict[str, str]:
    """The headers of the clicks' columns that are in use, or that the conversions have too."""
    main, present = sources.params.main, engine.columns("clicks")
    wanted = {*main.used, *engine.columns("children")} - {*main.numeric, *main.stored("user")}
    holders = (*sources.tables, *sources.clicks, *sources.impressions)
    headers = {column: header for each in holders for column, header in EVENTS.result(each).columns.items()}
    return {column: header for column, header in sorted(headers.items()) if column in wanted and column in present}


def _count_clicks(
    engine: DuckDB, sources: FunnelSources, funnel: Funnel, columns: list[str]
) -> dict[str, list[dict[str, Any]]]:
    """The counts of each column's common values. `usual` is what a value would be credited at its days' rates."""
    step, listed = math.ceil(funnel.clicks / _SAMPLED_CLICKS), ", ".join(columns)
    cells = ", ".join(f"COALESCE({listed_value(column, False)}, '(empty)') AS {column}" for column in columns)
    rows = engine.rows(
        f"""WITH recent AS (
                SELECT *, CAST(arrival_time AS DATE) AS day, {sources.rules.matchable} AS has_id,
                    event_id IN (SELECT click_id FROM funnel WHERE status = 'credited') AS credited
                FROM clicks WHERE arrival_time >= TIMESTAMP '{start_of(shift(sources.day, -1))}'),
            sampled AS (
                SELECT {cells}, day, has_id, credited, CASE WHEN credited THEN 1 ELSE {step} END AS weight
                FROM recent WHERE credited OR row_key % {step} = 0),
            rated AS (SELECT *, sum(credited::INT) OVER same / sum(weight) OVER same AS rate
                      FROM sampled WINDOW same AS (PARTITION BY day, has_id))
            SELECT field, value, COALESCE(sum(weight) FILTER (has_id), 0)::BIGINT AS clicks,
                COALESCE(sum(weight) FILTER (NOT has_id), 0)::BIGINT AS without_id,
                count(*) FILTER (credited) AS credited, round(fsum(weight * rate), 6) AS usual,
                (SELECT count(*) FILTER (credited) FROM sampled) AS all_credited
            FROM rated UNPIVOT (value FOR field IN ({listed})) GROUP BY field, value
            HAVING sum(weight) / (SELECT sum(weight) FROM sampled) BETWEEN {_SMALLEST_SHARE} AND {1 - _SMALLEST_SHARE}
            ORDER BY field, value"""
    )
    by_column = defaultdict(list)
    for row in rows:
        by_column[row["field"]].append(row)
    return by_column


def _count_conversions(engine: DuckDB) -> dict[str, dict[str, StatusCounts]]:
    """The day's conversions by column, by value in lower case, and by status. Rare values are left out."""
    columns = [column for column in engine.columns("funnel") if column.startswith("c_")]
    counts: dict[str, dict[str, StatusCounts]] = defaultdict(lambda: defaultdict(dict))
    select = f"""
        SELECT field, lower(left(cell, 100)) AS value, status, count(*) AS total
        FROM (SELECT status, {", ".join(columns)} FROM funnel) UNPIVOT (cell FOR field IN ({", ".join(columns)}))
        GROUP BY 1, 2, 3 QUALIFY sum(total) OVER (PARTITION BY field, value) * 1000 >= (SELECT count(*) FROM funnel)
        ORDER BY ALL"""
    for row in engine.rows(select) if columns else ():
        counts[row["field"]][row["value"]][row["status"]] = row["total"]
    return counts


def _shared_counts(
    column: str, values: list[str], by_column: Mapping[str, dict[str, StatusCounts]]
) -> dict[str, StatusCounts] | None:
    """The counts of the conversions' column that is this field: it has the same values, by this name or another."""
    # Small numbers and flags come in many columns, so under another name only words count.
    words = {value.lower() for value in values if not value.isdecimal()} - {"true", "false"}
    if any(value.lower() in by_column.get(column, ()) for value in values):
        return by_column[column]
    return next((counts for counts in by_column.values() if len(words & counts.keys()) > 1), None)


def _segment(field: str, row: Mapping[str, Any], conversions: StatusCounts | None, funnel: Funnel) -> Segment:
    credited, total = row["credited"], row["all_credited"]
    share = row["usual"] / total if total else 0
    odds = share / (1 - share) if share < 1 else 0
    expected = (total - credited) * odds
    unmatched = funnel.unmatched - funnel.conversions.get("click_not_logged", 0)
    if conversions is None:
        ratio, spare = _RATE_RATIO, unmatched - explained_by_missing_ids(funnel)
    else:
        # Organic installs that nothing marks as such are unmatched too, and fall on all values alike.
        own = count_unmatched(conversions) - conversions.get("click_not_logged", 0)
        excess = own - (unmatched - own) * odds if own > count_ceiling(share, unmatched) else 0
        ratio, spare = _RATE_RATIO_IF_SHARED, excess - 2 * row["without_id"] * expected / max(row["clicks"], 1)
    lacking = credited <= ratio * expected and credited < fewest(share * total) and credited < fewest(0.75 * expected)
    return Segment(
        field=field,
        value=row["value"],
        clicks=row["clicks"],
        without_id=row["without_id"],
        credited=credited,
        expected=round(expected, 1),
        conversions=conversions,
        missing=round(max(0, min(expected - credited, spare)), 1) if lacking else 0,
    )
