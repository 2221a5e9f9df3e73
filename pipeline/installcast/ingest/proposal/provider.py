"""Finding the names under which an attribution provider's export lists the user's own network."""

from installcast.ingest.proposal.sources import Proposed
from installcast.ingest.times import TimeReader
from installcast.lake.engine import DuckDB
from installcast.schema.columns import stored_name
from installcast.schema.ids import canonical_id_sql, first_user_sql, placeholder_ids

_CLOCKS_DIFFER_BY_SECONDS = 10


def find_media_sources(engine: DuckDB, sources: dict[str, Proposed]) -> dict[str, bool]:
    """Each media source but `organic`, and whether its rows name clicks of the user's log."""
    log = sources.get("conversions")
    if log is None or "media_source" not in log.roles:
        return {}
    clicks = sources.get("clicks") or sources["impressions"]
    source = canonical_id_sql(stored_name(log.roles["media_source"]))
    matches = (_by_id(log, clicks), _by_touch(log, clicks))
    found = engine.rows(
        f"SELECT {source} AS name, avg(coalesce({' OR '.join(matches)}, FALSE)::INTEGER) AS share"
        f" FROM {log.sample.table} AS conversion WHERE lower({source}) <> 'organic'"
        " GROUP BY 1 ORDER BY count(*) DESC, 1"
    )
    # The samples overlap only in part, so a share says something only beside the best one.
    best = max((row["share"] for row in found), default=0)
    return {row["name"]: row["share"] > best / 4 for row in found}


def _by_id(log: Proposed, clicks: Proposed) -> str:
    own = clicks.roles.get("click_id") or clicks.roles.get("impression_id")
    if not (own and "click_id" in log.roles):
        return "FALSE"
    named, held = (canonical_id_sql(stored_name(header)) for header in (log.roles["click_id"], own))
    return f"({named}) IN (SELECT {held} FROM {clicks.sample.table})"


def _by_touch(log: Proposed, clicks: Proposed) -> str:
    if not (log.users and clicks.users and "touch_time" in log.roles and "time" in clicks.roles):
        return "FALSE"

    def user_and_time(source: Proposed, role: str, prefix: str) -> tuple[str, str]:
        user = first_user_sql((prefix + stored_name(header) for header in source.users), placeholder_ids(()))
        return user, TimeReader(source.options.get("time_format")).sql(prefix + stored_name(source.roles[role]))

    (user, touched_at), (clicker, clicked_at) = (
        user_and_time(log, "touch_time", "conversion."),
        user_and_time(clicks, "time", ""),
    )
    return (
        f"EXISTS (FROM (SELECT {clicker} AS clicker, {clicked_at} AS clicked_at FROM {clicks.sample.table})"
        f" WHERE clicker = {user} AND abs(epoch(clicked_at) - epoch({touched_at})) <= {_CLOCKS_DIFFER_BY_SECONDS})"
    )
