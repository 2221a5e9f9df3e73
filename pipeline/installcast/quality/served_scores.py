"""Giving the main log's rows what the ranker logged of them, by request and ad."""

from collections.abc import Sequence
from datetime import date

from installcast.attribution import first_event_day
from installcast.lake import Lake, Manifest, Project
from installcast.lake.engine import DuckDB
from installcast.lake.events import ScoreLogJoin
from installcast.schema.columns import stored_name
from installcast.schema.days import days_between, shift
from installcast.schema.hashing import fingerprint
from installcast.schema.ids import canonical_id_sql
from installcast.schema.score_log import SERVED, SERVED_ROLES, folder_of


def score_log_files(project: Project, events: Manifest) -> list[str]:
    """Those of the days on which the events can have been served."""
    earliest: date = shift(events.day, -project.settings.attribution.max_delay_days)
    days = days_between(shift(max(first_event_day([events], events.day), earliest), -1), events.day)
    return [key for day in days for key in project.lake.storage.keys(folder_of(day)) if key.endswith(".parquet")]


def score_log_join(project: Project, files: Sequence[str]) -> ScoreLogJoin:
    log, ads = project.settings.main_log, project.settings.tables.ads
    return ScoreLogJoin(
        files=fingerprint(files),
        request_id=str(log.column("request_id")),
        ad=log.column("ad") or (stored_name(ads.joins or ads.key) if ads else None),
        filled={column: served for role, served in SERVED_ROLES.items() if (column := log.column(role))},
    )


def define_with_scores(
    lake: Lake, engine: DuckDB, rows: str, files: Sequence[str], join: ScoreLogJoin, view: str
) -> None:
    """The log's own values win. A retried request's last answer counts, and where the log names no ad its first."""
    engine.view("score_log", list(map(lake.storage.table, files)), {})
    same_ad = f"AND served.ad = {canonical_id_sql(f'own.{join.ad}')}" if join.ad else ""
    columns = {column: f"own.{column}" for column in engine.columns(rows)}
    columns |= {column: f"CAST(served.{name} AS VARCHAR)" for name, column in SERVED.items()}
    columns |= {column: f"COALESCE(own.{column}, {columns[served]})" for column, served in join.filled.items()}
    engine.define(
        view,
        f"""SELECT {", ".join(f"{sql} AS {column}" for column, sql in columns.items())}
            FROM {rows} AS own LEFT JOIN (
                SELECT {canonical_id_sql("request_id")} AS request, {canonical_id_sql("ad")} AS ad, {", ".join(SERVED)}
                FROM score_log QUALIFY ROW_NUMBER() OVER (
                    PARTITION BY request {f", {canonical_id_sql('ad')}" if join.ad else ""}
                    ORDER BY time DESC, place, pctr, pcvr) = 1
            ) AS served ON served.request = {canonical_id_sql(f"own.{join.request_id}")} {same_ad}""",
    )
