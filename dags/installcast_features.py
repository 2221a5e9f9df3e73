"""Brings every missing or stale day up to date: checks against history, attribution, features and monitoring.

Ingestion wakes it. It first waits for other days that are being ingested, so a backfill leads to one run. What to do
is read from the workspace, so it has no parameters and is always safe to trigger, as after accepting a blocked day.

| When | It means | Do |
|---|---|---|
| `day_blocked` fails | Nothing crashed: the newest day, or one that was just read, is blocked | Open its **Report** |
| `champion_alert` fails | Nothing crashed: the newest day looks wrong, and promotion is held | Open its **Report** |
| Another task fails at once | A setting or a SQL feature is wrong; see the log's last line | Mend it; clear the task |
| Another task fails after retries | A crash, such as a full disk | Read the traceback; clear the task |
| Everything is skipped | The run before this one already covered these days | Nothing |
"""

from itertools import takewhile
from typing import Any

from airflow.sdk import DAG, Asset, PokeReturnValue, TaskGroup, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from installcast_wiring.alerts import fail
from installcast_wiring.blocked import day_blocked
from installcast_wiring.calls import call
from installcast_wiring.links import with_report
from installcast_wiring.policy import LIGHT, PATIENT, dag_arguments, settled
from installcast_wiring.project import FEATURES, INGESTED, PROJECT

_EVENTS_READ = 400  # a year's backfill


def newest_events(asset: Asset, count: int) -> list[Any]:
    return list(get_current_context()["inlet_events"][asset].ascending(False).limit(count))


@task.sensor(inlets=[INGESTED, FEATURES], **PATIENT)
def wait_for_ingest() -> PokeReturnValue:
    """Note the last ingestion that this run covers, the days that it is about, and what people have been told."""
    if not settled("ingest"):
        return PokeReturnValue(False)
    context, ingested = get_current_context(), newest_events(INGESTED, _EVENTS_READ)
    previous = next((event.extra for event in newest_events(FEATURES, 1)), {})
    covers = ingested[0].timestamp.isoformat() if ingested else None
    if covers == previous.get("covers") and context["dag_run"].run_type == "asset_triggered":
        # After a failure this run goes ahead, since a skipped one would turn the DAG green.
        instance = context["ti"]
        if not instance.get_dr_count(instance.dag_id, run_ids=[previous.get("run", "")], states=["failed"]):
            raise AirflowSkipException("the previous run started after these days were in")
    unseen = takewhile(lambda event: event.timestamp.isoformat() != previous.get("covers"), ingested)
    days = {day for event in unseen for day in event.extra.get("days", ())} or previous.get("days", ())
    told = [entry for extra in (previous, *(event.extra for event in ingested)) for entry in extra.get("blocked", ())]
    return PokeReturnValue(
        True, {"covers": covers, "days": sorted(days), "told": sorted({each["day"] for each in told})}
    )


@task(multiple_outputs=False)
def check_against_history() -> dict[str, Any]:
    return dict(call("review", deployed={part: PROJECT[part] for part in ("sources", "features", "methods")}))


@task
def attribute() -> None:
    call("attribute")


@task
def synthesize(feature: str) -> None:
    call("synthesize", feature=feature)


@task.short_circuit
def monitor() -> list[str]:
    return list(call("monitor")["alerts"])


@task(pool=LIGHT["pool"], retries=0)
def champion_alert(alerts: list[str]) -> None:
    """Cleared, it looks again."""
    if alerts := call("monitor")["alerts"] if get_current_context()["ti"].try_number > 1 else alerts:
        fail("\n".join(alerts))


@task.short_circuit(outlets=[FEATURES], **LIGHT)
def publish(start: dict[str, Any], review: dict[str, Any]) -> list[dict[str, Any]]:
    """Wake training and the experiments. Pass on the blocked days that are new, were just read, or are the newest."""
    context, about = get_current_context(), {*start["days"], review["newest"]}
    blocked = [entry | {"told": entry["day"] in start["told"]} for entry in review["blocked"]]
    failing = [entry for entry in blocked if entry["day"] in about or not entry["told"]]
    context["outlet_events"][FEATURES].extra = {
        "run": context["dag_run"].run_id,
        "covers": start["covers"],
        "days": sorted({entry["day"] for entry in failing}),
        "blocked": review["blocked"],
    }
    return failing


with DAG(**dag_arguments("features", __doc__), schedule=[INGESTED], max_active_runs=1) as dag:
    start = wait_for_ingest()
    review = with_report(check_against_history())
    attributed = attribute()
    start >> review >> attributed
    with TaskGroup("synthesize"):
        features = [attributed >> synthesize.override(task_id=name)(name) for name in PROJECT["features"]]
    alerts, failing = with_report(monitor()), publish(start, review)
    for last in features or [attributed]:
        last >> [alerts, failing]
    with_report(champion_alert(alerts))
    with_report(day_blocked(failing))
