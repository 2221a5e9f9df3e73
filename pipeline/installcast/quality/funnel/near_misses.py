"""What one change would credit the conversions that were not: each is tried by matching again."""

from collections.abc import Iterator
from dataclasses import replace

from installcast.attribution import ConversionRules
from installcast.attribution.matching import CLOCK_SKEW_SECONDS
from installcast.lake.engine import DuckDB
from installcast.quality.funnel.result import IS_UNMATCHED, Funnel
from installcast.quality.funnel.sources import FunnelSources
from installcast.schema.ids import canonical_id_sql

# A few conversions match by chance under any change.
_SMALLEST_SHARE, _FEWEST = 0.02, 3
_SHORTEST_DEVICE_ID = 16
_SPELLINGS = {
    "in lower case": "lower({})",
    "without dashes, braces and the like": "lower(regexp_replace({}, '[^0-9A-Za-z]', '', 'g'))",
    "without leading zeros": "ltrim({}, '0')",
}


def find_near_misses(engine: DuckDB, sources: FunnelSources, funnel: Funnel) -> dict[str, int]:
    rules, floor = sources.rules, max(_FEWEST, _SMALLEST_SHARE * funnel.conversions.get("credited", 0))
    found: dict[str, int] = {}
    if funnel.unmatched >= floor:
        engine.define("unmatched", f"FROM funnel WHERE {IS_UNMATCHED}")
        found |= _other_spellings(engine, rules)
        if rules.by_user:
            found |= _other_user_columns(engine, sources)
            found |= _other_apps(engine, rules)
            found |= _other_time_zone(engine, rules)
    if funnel.conversions.get("other_network", 0) >= floor:
        found |= _other_media_sources(engine, rules)
    return {change: count for change, count in found.items() if count >= floor}


def _count_matches(engine: DuckDB, rules: ConversionRules, conversions: str, clicks: str = "FROM parents") -> int:
    select = f"""
        WITH changed AS ({clicks}) SELECT * FROM (
            WITH children AS ({conversions}), parents AS (FROM changed)
            SELECT count(DISTINCT event_id) AS total FROM ({rules.matches("child.event_id")}))"""
    return int(engine.rows(select)[0]["total"])


def _other_spellings(engine: DuckDB, rules: ConversionRules) -> Iterator[tuple[str, int]]:
    named = 0
    for change, spelling in _SPELLINGS.items():
        conversions, clicks = (
            f"SELECT * REPLACE ({spelling.format(key)} AS {key}, {spelling.format('user_id')} AS user_id) FROM {view}"
            for view, key in (("unmatched", "parent_id"), ("parents", rules.parent_key))
        )
        # The second spelling includes the first, and is named only where it does better.
        if (count := _count_matches(engine, rules, conversions, clicks)) > named:
            named = count
            yield f"with the ids of both logs {change}", count


def _other_user_columns(engine: DuckDB, sources: FunnelSources) -> Iterator[tuple[str, int]]:
    listed, headers = sources.params.user_columns, sources.today.columns
    others = [column for column in engine.columns("funnel") if column in headers and column not in listed]
    for column in others:
        user, is_long = canonical_id_sql(column), f"length({column}) >= {_SHORTEST_DEVICE_ID}"
        if engine.rows(f"FROM unmatched WHERE {is_long} AND {user} IN (SELECT user_id FROM parents) LIMIT 1"):
            conversions = f"SELECT * REPLACE ({user} AS user_id) FROM unmatched"
            change = f"if logs.conversions.columns.user also listed {headers[column]!r}"
            yield change, _count_matches(engine, sources.rules, conversions)


def _other_apps(engine: DuckDB, rules: ConversionRules) -> Iterator[tuple[str, int]]:
    """Installs of apps that no click names, by users who did click."""
    if not rules.click_app:
        return
    clicked = f"SELECT {canonical_id_sql(rules.click_app)} FROM parents WHERE {rules.click_app} IS NOT NULL"
    conversions = f"FROM unmatched WHERE ({canonical_id_sql(str(rules.app))} IN ({clicked})) IS NOT TRUE"
    change = "if both logs named the app alike"
    yield change, _count_matches(engine, replace(rules, click_app=None), f"{conversions} AND claimed")


def _other_time_zone(engine: DuckDB, rules: ConversionRules) -> Iterator[tuple[str, int]]:
    apart = "epoch(child.touch_time) - epoch(parent.event_time)"
    select = f"""
        SELECT round(({apart}) / 1800) / 2 AS hours, count(DISTINCT child.event_id) AS total
        FROM unmatched AS child JOIN parents AS parent ON {rules.same_user}
        WHERE abs(hours) BETWEEN 1 AND 14 AND abs({apart} - hours * 3600) <= {CLOCK_SKEW_SECONDS}
        GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 1"""
    for row in engine.rows(select):
        shifted = f"{abs(row['hours']):g} hours {'earlier' if row['hours'] > 0 else 'later'}"
        yield f"if the conversions' times were {shifted}; check each log's time_zone", row["total"]


def _other_media_sources(engine: DuckDB, rules: ConversionRules) -> Iterator[tuple[str, int]]:
    """Sources whose conversions name our clicks, by id or by their very time."""
    conversions = "FROM funnel WHERE status = 'other_network' AND COALESCE(parent_id, touch_time::VARCHAR) IS NOT NULL"
    matches = replace(rules, media_sources=()).matches(f"child.event_id, child.{rules.media_source} AS source")
    select = f"""
        WITH children AS ({conversions})
        SELECT source, count(DISTINCT event_id) AS total FROM ({matches}) GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3"""
    for row in engine.rows(select):
        yield f"if attribution.media_sources listed {row['source'][:100]!r}", row["total"]
