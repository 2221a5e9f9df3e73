"""Takes in a day's logs and checks them. Start here: the other DAGs follow by themselves.

**Trigger** it with no day to read whatever files there are. **Backfill** it for a range of days, in any order and
at any concurrency: features and training follow once, when the last day is in. Each night it waits for the files of
the day that has just ended, and also takes in those of earlier days that have come late or changed.

**Days are in UTC, and a run reads the day of its logical date.** Airflow names a scheduled or backfilled run for the
midnight that ends that day, so the run `backfill__2026-02-03T00:00` reads 2 February. Each task's row names the day.

| When | It means | Do |
|---|---|---|
| `day_blocked` fails | Nothing crashed: a check keeps the day out of training | Open its **Report** |
| A log's task fails at once | A file or a setting is wrong; the log's last line says which | Mend it; clear the task |
| A log's task fails after retries | A crash, such as a full disk | Read the traceback; clear the task |
| `wait_for_logs` fails | The day's files, or their marker, did not come | When they have, trigger that day |
| Everything is skipped | There are no files for the day, and none are expected | Nothing |

For a blocked day, either correct its file and clear `day_blocked`, or accept the day or exclude rows from its report.
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import (
    DAG,
    Asset,
    AssetOrTimeSchedule,
    CronDataIntervalTimetable,
    PokeReturnValue,
    get_current_context,
    task,
)
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from installcast_wiring.blocked import day_blocked
from installcast_wiring.calls import call
from installcast_wiring.days import day_param, run_day
from installcast_wiring.links import report_page, with_report
from installcast_wiring.policy import LABELLED, LIGHT, PATIENT, dag_arguments, set_label, waited
from installcast_wiring.project import INGESTED, PROJECT

# These runs look for late files too. A backfill, or a day asked for by hand, reads just its day.
NIGHTLY = ("scheduled", "asset_triggered")


def schedule() -> Any:
    """A run's logical date is the day that it reads. An upstream asset keeps the clock, which backfills need."""
    daily = CronDataIntervalTimetable("0 0 * * *", timezone="UTC")
    if not (upstream := PROJECT["upstream_asset"]):
        return daily
    asset = Asset.ref(uri=upstream) if "://" in upstream else Asset.ref(name=upstream)
    return AssetOrTimeSchedule(timetable=daily, assets=asset)


@task.sensor(**PATIENT | {"poke_interval": 60, "max_wait": timedelta(minutes=10)})
def wait_for_logs() -> PokeReturnValue:
    """Name the sources that have files. Only a scheduled day waits for more."""
    context = get_current_context()
    day, run_type = run_day(context), context["dag_run"].run_type
    if day is None:
        return PokeReturnValue(True, PROJECT["sources"])
    if run_type == "scheduled" and PROJECT["upstream_asset"]:
        raise AirflowSkipException("the upstream asset says when the logs are complete")
    found = call("find_logs", day=day)
    if run_type == "scheduled" and found["awaited"]:
        if waited() < timedelta(hours=PROJECT["wait_hours"]):
            return PokeReturnValue(False)
        if not found["main_log"]:
            raise AirflowFailException(f"the files of {', '.join(found['awaited'])} for {day} did not all come")
    late = found["late"] if run_type in NIGHTLY else []
    if not found["any_log"] and not late:
        ending = AirflowSkipException if run_type in ("scheduled", "backfill") else AirflowFailException
        raise ending(f"no log has a file for {day}; trigger with no day to read the files that there are")
    return PokeReturnValue(True, [*found["present"], *late])


@task(**LABELLED, multiple_outputs=False)
def take_in(source: str, present: list[str]) -> dict[str, Any]:
    context = get_current_context()
    day = run_day(context)
    set_label(f"reads {day or 'all days'}")
    if source not in present:
        raise AirflowSkipException(f"{source} has no file for {day}")
    checked = call("take_in", source=source, day=day, late=context["dag_run"].run_type in NIGHTLY)
    if days := [entry["day"] for entry in checked["blocked"]] or checked["days"]:
        report_page("quality", max(days))
    return dict(checked)


@task.short_circuit(outlets=[INGESTED], trigger_rule="none_failed_min_one_success", **LIGHT)
def publish(by_source: list[Any]) -> list[dict[str, Any]]:
    """Wake the features DAG, for a blocked day too: what was built on its earlier files is now stale."""
    blocked = [entry for checked in by_source if checked for entry in checked["blocked"]]
    days = sorted({day for checked in by_source if checked for day in checked["days"]})
    get_current_context()["outlet_events"][INGESTED].extra = {"days": days, "blocked": blocked}
    return blocked


with DAG(
    **dag_arguments("ingest", __doc__),
    schedule=schedule(),
    params={"day": day_param("every file is read that is new or has changed")},
    max_active_runs=8,
) as dag:
    present = wait_for_logs()
    sources = [with_report(take_in.override(task_id=source)(source, present)) for source in PROJECT["sources"]]
    with_report(day_blocked(publish(sources)))
