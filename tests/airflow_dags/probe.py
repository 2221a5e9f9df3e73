"""Looks at the DAGs from inside a process of its own, since importing Airflow takes over a process's logging."""

import asyncio
import importlib
import json
import os
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock, patch

from tests.airflow_dags.running import DAGS


def start(airflow_home):
    os.environ["AIRFLOW_HOME"] = airflow_home


def within(home, function, *arguments, **options):
    """Call one of the functions below with the DAGs that were deployed to `home`."""
    for name in [name for name in sys.modules if name.startswith("installcast_")]:
        del sys.modules[name]
    with patch.object(sys, "path", [f"{home}/dags", f"{home}/plugins", *sys.path]):
        return globals()[function](*arguments, **options)


def graphs():
    """Each DAG as the scheduler sees it."""
    from airflow.serialization.serialized_objects import DagSerialization

    found = {}
    for name in (*DAGS, "hourly"):
        if not (dag := getattr(importlib.import_module(f"installcast_{name}"), "dag", None)):
            continue
        dag.validate()
        dag.params.validate()
        timetable = DagSerialization.from_dict(DagSerialization.to_dict(dag)).timetable
        found[name] = {
            "id": dag.dag_id,
            "documentation": dag.doc_md,
            "form": dag.params.dump(),
            "start_date": dag.start_date,
            "catchup": dag.catchup,
            "can_backfill": timetable.periodic,
            "woken_by": repr(timetable.asset_condition),
            "tasks": {task.task_id: _describe(task) for task in dag.tasks},
        }
    return found


def _describe(task):
    return {
        "after": task.upstream_task_ids,
        "teardown": task.is_teardown,
        "pool": task.pool,
        "queue": task.queue,
        "limit": task.execution_timeout or task.response_timeout,
        "mode": getattr(task, "mode", None),
        "alerts": bool(task.on_failure_callback),
        "links": [link.name for link in task.operator_extra_links],
    }


def imported():
    graphs()
    return {name.partition(".")[0] for name in sys.modules}


def _context(run_type="manual", logical_date=None, day=None, events=(), hours_waited=0):
    now = datetime.now(UTC)
    run = SimpleNamespace(
        run_type=run_type,
        logical_date=logical_date and datetime.fromisoformat(logical_date),
        consumed_asset_events=[SimpleNamespace(extra=extra) for extra in events],
    )
    instance = Mock(start_date=now, get_first_reschedule_date=lambda _: now - timedelta(hours=hours_waited))
    return {"dag_run": run, "params": {"day": day}, "ti": instance}


def day_of(**run):
    return importlib.import_module("installcast_wiring.days").run_day(_context(**run))


def hour_of(hour=None, **times):
    run = {"logical_date": None} | {name: datetime.fromisoformat(time) for name, time in times.items()}
    context = {"dag_run": SimpleNamespace(**run), "params": {"hour": hour}}
    return importlib.import_module("installcast_wiring.days").run_hour(context)


def look_for_logs(**run):
    """The sources to read, `waits`, or the way in which the sensor ends."""
    from airflow.sdk.execution_time.context import set_current_context

    with set_current_context(_context(**run)):
        look = _ending(importlib.import_module("installcast_ingest").wait_for_logs.function)
    return look if isinstance(look, tuple) else look.xcom_value if look.is_done else "waits"


def look_upstream(busy_seconds, **run):
    """Whether the upstream DAG is found settled, and for how many seconds the sensor kept its worker."""
    from airflow.sdk.execution_time.context import set_current_context

    policy, context, slept = importlib.import_module("installcast_wiring.policy"), _context(**run), []
    context["ti"].get_dr_count = lambda *_, **__: int(sum(slept) < busy_seconds)
    context["ti"].get_ti_count = lambda *_, **__: 0
    with set_current_context(context), patch.object(policy, "time", Mock(sleep=slept.append)):
        return policy.settled("features"), sum(slept)


def call(name, **arguments):
    return _ending(lambda: importlib.import_module("installcast_wiring.calls").call(name, **arguments))


def backfill_days(first, last):
    """The range that the API gets, for a request's."""
    asked = json.dumps({"dag_id": "installcast_ingest", "from_date": first, "to_date": last}).encode()
    given = json.loads(importlib.import_module("installcast_backfills").in_utc_days(asked))
    return given["from_date"][:16], given["to_date"][:16]


def features_failures(ingestions, previous, blocked, newest, previous_failed=False):
    """The days for which a features run would fail, each with whether it has been told. Events are newest first."""
    from airflow.sdk.execution_time.context import set_current_context

    dag, context = importlib.import_module("installcast_features"), _context("asset_triggered")
    context["ti"].get_dr_count = lambda _, states, run_ids=None: int(bool(run_ids) and previous_failed)
    context["ti"].get_ti_count = lambda *_, **__: 0
    context["dag_run"].run_id, context["outlet_events"] = "run", {dag.FEATURES: Mock()}
    ingested = [SimpleNamespace(timestamp=datetime.fromisoformat(at), extra=extra) for at, extra in ingestions.items()]
    events = {dag.INGESTED: ingested, dag.FEATURES: [SimpleNamespace(extra=previous)]}
    review = {"blocked": [{"day": day} for day in blocked], "newest": newest}
    with set_current_context(context), patch.object(dag, "newest_events", lambda asset, _: events[asset]):
        start = _ending(dag.wait_for_ingest.function)
        if isinstance(start, tuple):
            return start[0]
        return {entry["day"]: entry["told"] for entry in dag.publish.function(start.xcom_value, review)}


def versions_to_ask(versions, earlier):
    """Which of the versions a release run asks about, given the state of the run that each was sent to before."""
    from airflow.sdk.execution_time.context import set_current_context

    def event(version, hour, states=()):
        time, runs = datetime(2026, 3, 9, hour, tzinfo=UTC), [SimpleNamespace(state=state) for state in states]
        return SimpleNamespace(extra={"version": version}, timestamp=time, created_dagruns=runs)

    dag, context = importlib.import_module("installcast_release"), _context("asset_triggered")
    context["dag_run"].consumed_asset_events = own = [event(version, 2, ["running"]) for version in versions]
    recent = [*(event(version, 1, [state]) for version, state in earlier.items()), *own]
    context["inlet_events"] = {dag.APPROVAL_WANTED: Mock(after=lambda _: recent)}
    with set_current_context(context):
        return [candidate["version"] for candidate in dag.candidates.function()]


def render(*routes):
    """What the plugin's renderer answers to requests that all come at once."""

    async def ask():
        renderer = importlib.import_module("installcast_reports").Renderer()
        pages = await asyncio.gather(*(renderer.render(route, False) for route in routes), return_exceptions=True)
        return [page if isinstance(page, dict) else "no page" for page in pages]

    return asyncio.run(ask())


def _ending(action):
    try:
        return action()
    except Exception as error:
        return type(error).__name__, str(error)
