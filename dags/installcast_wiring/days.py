"""Which day or hour a run works on."""

from datetime import UTC

from airflow.sdk import Context, Param


def day_param(when_empty: str) -> Param:
    description = f"A day in UTC. Left empty, {when_empty}."
    return Param(None, type=["null", "string"], format="date", title="Day", description=description)


def run_day(context: Context) -> str | None:
    """The day as YYYY-MM-DD, or None for whatever there is.

    A scheduled or backfilled run has its logical date. That of a manual run is merely when it was started, if it has
    one at all, so only the `day` parameter counts. Asset events may name a day, which holds if they all name the same.
    """
    run = context["dag_run"]
    if run.run_type in ("scheduled", "backfill") and run.logical_date:
        return run.logical_date.astimezone(UTC).date().isoformat()
    days = [event.extra.get("day") for event in run.consumed_asset_events] or [context["params"].get("day")]
    return str(days[0]) if days[0] and all(day == days[0] for day in days) else None


def run_hour(context: Context) -> str:
    """The `hour` parameter, or else the hour in which the run was due, as YYYY-MM-DDTHH."""
    run = context["dag_run"]
    due = run.logical_date or run.run_after
    return str(context["params"].get("hour") or due.astimezone(UTC).strftime("%Y-%m-%dT%H"))
