"""Brings every missing or stale day up to date: checks against history, attribution, features and monitoring.

Ingestion wakes it. It first waits for other days that are being ingested, so a backfill leads to one run. What to do
is read from the workspace, so it has no parameters and is always safe to trigger, as after accepting a blocked day.

| When | It means | Do |
|---|---|---|
| `day_blocked` fails | Nothing crashed: a day is too unlike those before it | Open its **Report** |
| `champion_alert` fails | Nothing crashed: the newest day looks wrong, and promotion is held | Read the log |
| Another task fails at once | A setting or a SQL feature is wrong; see the log's last line | Mend it; clear the task |
| Another task fails after retries | A crash, such as a full disk | Read the traceback; clear the task |
| Everything is skipped | The run before this one already covered these days | Nothing |
"""

from typing import Any

from airflow.sdk import DAG, Asset, PokeReturnValue, TaskGroup, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from installcast_wiring.blocked import day_blocked
from installcast_wiring.calls import call
from installcast_wiring.links import with_report
from installcast_wiring.policy import LIGHT, PATIENT, dag_arguments, settled
from installcast_wiring.project import FEATURES, INGESTED, PROJECT


def newest_events(asset: Asset, count: int) -> list[Any]:
    return list(get_current_context()["inlet_events"][asset].ascending(False).limit(count))


@task.sensor(inlets=[INGESTED, FEATURES], **PATIENT)
def wait_for_ingest() -> PokeReturnValue:
    """Note the last ingestion that this run covers, and the blocked days that people have already been told of."""
    if not settled("ingest"):
        return PokeReturnValue(False)
    ingested = newest_events(INGESTED, 100)
    previous = next((event.extra for event in newest_events(FEATURES, 1)), {})
    covers = ingested[0].timestamp.isoformat() if ingested else None
    if get_current_context()["dag_run"].run_type == "asset_triggered" and covers == previous.get("covers"):
        raise AirflowSkipException("the previous run started after these days were in")
    told = [entry for extra in (previous, *(event.extra for event in ingested)) for entry in extra.get("blocked", ())]
    return PokeReturnValue(True, {"covers": covers, "told": told})


@task
def check_against_history() -> list[dict[str, Any]]:
    call("require_shape", **{part: PROJECT[part] for part in ("sources", "features", "methods")})
    return list(call("review")["blocked"])


@task
def attribute() -> None:
    call("attribute")


@task
def synthesize(feature: str) -> None:
    call("synthesize", feature=feature)


@task.short_circuit
def monitor() -> list[str]:
    return list(call("monitor")["alerts"])


@task(**LIGHT)
def champion_alert(alerts: list[str]) -> None:
    raise AirflowFailException("\n".join(alerts))


@task.short_circuit(outlets=[FEATURES], **LIGHT)
def publish(start: dict[str, Any], blocked: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Wake training and the experiments, and pass on the days that are newly blocked."""
    get_current_context()["outlet_events"][FEATURES].extra = {"covers": start["covers"], "blocked": blocked}
    told = {(entry["name"], entry["day"]) for entry in start["told"]}
    return [entry for entry in blocked if (entry["name"], entry["day"]) not in told]


with DAG(**dag_arguments("features", __doc__), schedule=[INGESTED], max_active_runs=1) as dag:
    start = wait_for_ingest()
    blocked = with_report(check_against_history())
    attributed = attribute()
    start >> blocked >> attributed
    with TaskGroup("synthesize"):
        features = [attributed >> synthesize.override(task_id=name)(name) for name in PROJECT["features"]]
    alerts, newly_blocked = with_report(monitor()), publish(start, blocked)
    for last in features or [attributed]:
        last >> [alerts, newly_blocked]
    with_report(champion_alert(alerts))
    with_report(day_blocked(newly_blocked))
