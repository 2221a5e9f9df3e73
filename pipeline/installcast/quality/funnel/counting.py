"""Giving each of a day's conversions its status. The result is the table `funnel`, with a row for each."""

from collections import Counter

from installcast.attribution import ConversionRules, join_lookups
from installcast.attribution.matching import CLOCK_SKEW_SECONDS
from installcast.lake import Runtime
from installcast.lake.engine import DuckDB
from installcast.quality.funnel.near_misses import find_near_misses
from installcast.quality.funnel.result import Funnel
from installcast.quality.funnel.segments import find_segments
from installcast.quality.funnel.sources import FunnelSources
from installcast.schema.columns import EVENT_COLUMNS
from installcast.schema.days import SECONDS_PER_DAY, start_of


def count_funnel(runtime: Runtime, engine: DuckDB, sources: FunnelSources) -> Funnel:
    rules, today = sources.rules, sources.today
    _define_events(runtime, engine, sources)
    midnight = f"TIMESTAMP '{start_of(sources.day)}'"
    engine.connection.execute(f"CREATE TEMP TABLE credits AS {_credits(rules)}")
    engine.connection.execute(f"CREATE TEMP TABLE funnel AS {_with_status(rules, midnight)}")
    waited = f"place = 1 AND arrival_time < {midnight} AND known_at >= {midnight}"
    credited_late = engine.rows(f"SELECT count(*) AS total FROM credits WHERE {waited}")[0]["total"]
    counted = engine.rows("SELECT status, count(*) AS total FROM funnel GROUP BY 1 ORDER BY 1")
    counts = Counter({row["status"]: row["total"] for row in counted})
    counts.update(duplicate=today.duplicates, quarantined=today.quarantined)
    clicks, without_id = engine.rows(
        f"SELECT count(*), count(*) FILTER (NOT {rules.matchable}) FROM parents WHERE arrival_time >= {midnight}"
    )[0].values()
    funnel = Funnel(conversions=dict(+counts), clicks=clicks, clicks_without_id=without_id, credited_late=credited_late)
    if rules.in_row:
        return funnel
    found = {
        "segments": find_segments(engine, sources, funnel),
        "near_misses": find_near_misses(engine, sources, funnel),
    }
    return funnel.model_copy(update=found)


def _define_events(runtime: Runtime, engine: DuckDB, sources: FunnelSources) -> None:
    """Define `children`, the conversions; `clicks`, with all that their impressions and the tables say of them; and
    `parents`, which is `clicks` without those joins where matching does not need them."""
    lake, rules = runtime.lake, sources.rules
    required = EVENT_COLUMNS | dict.fromkeys([*rules.columns, *sources.today.columns], "VARCHAR")
    engine.view("children", lake.paths(sources.conversions, "events"), required)
    engine.view("own_clicks", lake.paths(sources.clicks, "events"), EVENT_COLUMNS)
    example = "parent_id" if sources.params.main.name == "impressions" else "event_id"
    engine.define("bare_clicks", f"SELECT *, {example} AS example_id FROM own_clicks")
    engine.define("served_clicks", "FROM bare_clicks")
    if sources.impressions:
        engine.view("shown", lake.paths(sources.impressions, "events"), EVENT_COLUMNS)
        inherited = [column for column in engine.columns("shown") if column.startswith("c_") or column == "user_id"]
        own = [column for column in engine.columns("bare_clicks") if column not in (*inherited, "id_missing")]
        columns = [*(f"click.{column}" for column in own), *(f"shown.{column}" for column in inherited)]
        engine.define(
            "served_clicks",
            f"""SELECT {", ".join(columns)}, COALESCE(click.id_missing, shown.id_missing) AS id_missing
                FROM bare_clicks AS click LEFT JOIN shown ON shown.event_id = click.parent_id""",
        )
    join_lookups(runtime, engine, "served_clicks", sources.params.tables, "joined", sources.day)
    absent = f", NULL AS {rules.click_app}" if rules.click_app not in (None, *engine.columns("joined")) else ""
    engine.define("clicks", f"SELECT *{absent} FROM joined")
    if not rules.by_user:
        engine.define("parents", "FROM bare_clicks")
        return
    # Matching reads it many times, and the joins cost far more than these few columns.
    matched_by = ("event_id", "example_id", "id_missing", "user_id", "event_time", "arrival_time", rules.click_app)
    engine.connection.execute(f"CREATE TEMP TABLE parents AS SELECT {', '.join(filter(None, matched_by))} FROM clicks")


def _credits(rules: ConversionRules) -> str:
    """Each conversion that finds a click, and its place among those of that click's example. The first is credited."""
    matched = """child.event_id, child.event_time, child.arrival_time, parent.example_id, parent.event_id AS click_id,
        GREATEST(child.arrival_time, parent.arrival_time) AS known_at"""
    return f"""
        SELECT DISTINCT ON (event_id) event_id, click_id, arrival_time, known_at, place FROM (
            SELECT *, ROW_NUMBER() OVER (
                PARTITION BY example_id ORDER BY known_at, event_time, event_id, click_id) AS place
            FROM ({rules.matches(matched)}))
        ORDER BY event_id, place, click_id"""


def _with_status(rules: ConversionRules, midnight: str) -> str:
    window = f"INTERVAL {round(rules.window_days * SECONDS_PER_DAY)} SECOND"
    skew = f"INTERVAL {CLOCK_SKEW_SECONDS} SECOND"
    # An unmatched conversion's nearest click tells why it is unmatched.
    nearest = f"""
        SELECT child.event_id, parent.event_time AS click_time FROM today AS child
        JOIN parents AS parent ON parent.{rules.parent_key} = child.parent_id"""
    if rules.by_user:
        nearest += f"""
            UNION ALL SELECT child.event_id, parent.event_time FROM today AS child
            JOIN parents AS parent ON {rules.same_user}
            WHERE child.parent_id IS NULL AND (child.touch_time IS NOT NULL OR parent.event_time <= child.event_time)"""
    marked = ["child.parent_id", "child.touch_time", *([f"child.{rules.media_source}"] if rules.media_source else [])]
    return f"""
        WITH today AS (FROM children WHERE arrival_time >= {midnight}),
        nearest AS (SELECT event_id, max(click_time) AS click_time FROM ({nearest}) GROUP BY 1)
        SELECT child.*, credits.click_id, nearest.click_time,
            {" OR ".join(f"{column} IS NOT NULL" for column in marked)} AS claimed,
            CASE
                WHEN ({rules.is_event}) IS NOT TRUE THEN 'other_event'
                WHEN {rules.not_ours or "NULL"} IS NOT NULL THEN {rules.not_ours or "NULL"}
                WHEN place = 1 THEN 'credited'
                WHEN place > 1 THEN 'duplicate'
                WHEN child.event_time > COALESCE(child.touch_time, click_time) + {window} THEN 'late'
                WHEN child.parent_id IS NOT NULL AND child.event_time > click_time + {window} THEN 'late'
                WHEN child.parent_id IS NOT NULL AND child.event_time < click_time - {skew} THEN 'before_click'
                WHEN child.touch_time < (SELECT min(event_time) FROM own_clicks) - {skew}
                    OR child.touch_time::DATE NOT IN (SELECT event_time::DATE FROM own_clicks) THEN 'click_not_logged'
                WHEN child.parent_id IS NOT NULL THEN 'unknown_click_id'
                WHEN child.user_id IS NULL OR NOT {rules.by_user} THEN 'no_id'
                WHEN click_time IS NULL THEN 'no_click_of_user'
                ELSE 'no_click_at_touch_time'
            END AS status
        FROM today AS child LEFT JOIN credits USING (event_id) LEFT JOIN nearest USING (event_id)"""
