"""Trains each vertical's models, puts them through the gates, and promotes those that pass.

New features or a new pool of crosses wake it. With no pool yet, it asks the crosses DAG for one and ends; that pool
wakes it again, so the first champion already has its crosses. A run for an old day never replaces a newer champion.

| When | It means | Do |
|---|---|---|
| `candidate_rejected` ran; a `promote` is skipped | A gate said no; the champion stays | Open the **Report** |
| A `promote` says `awaiting_approval` | The candidate passed | Answer in the release DAG |
| A `promote` says `kept` | Its log says why; often an alert holds promotion | See `installcast status` |
| No vertical is trained after `plan` | It asked for a pool, or there are too few examples | Read `plan`'s log |
| A task fails at once | A setting is wrong; the log's last line says which | Mend it; clear the task |
| A task fails after retries | A crash, most often for want of memory | Lower `training.max_negatives`; clear the task |
"""

import logging
from typing import Any

from airflow.sdk import DAG, get_current_context, task, task_group
from airflow.sdk.exceptions import AirflowSkipException

from installcast_wiring.alerts import alert, log_wrapped
from installcast_wiring.calls import call
from installcast_wiring.days import day_param, run_day
from installcast_wiring.links import report_page, with_report
from installcast_wiring.policy import HEAVY, LABELLED, LIGHT, dag_arguments, set_label, wait_for_upstream
from installcast_wiring.project import APPROVAL_WANTED, FEATURES, POOL, POOL_WANTED, REQUESTS


def label(job: dict[str, str], outcome: str = "") -> str:
    """Name the task's row in the UI for its vertical and what became of it."""
    name = job["vertical"] if job["recipe"] == "default" else f"{job['vertical']} ({job['recipe']})"
    text = f"{name[:150]}: {outcome}" if outcome else name[:150]
    set_label(text)
    return text


@task(outlets=[REQUESTS])
def plan() -> list[dict[str, str]]:
    """Monitor the day, list the verticals that have enough examples, and retire the models of the others."""
    context = get_current_context()
    day = run_day(context)
    just_discovered = any(event.asset.name == POOL.name for event in context["dag_run"].consumed_asset_events)
    jobs = call("plan", day=day, wait_for_pool=not just_discovered, skip_if_not_ready=True)
    if jobs is None:
        logging.getLogger(__name__).info("There is no pool of crosses yet. Training starts again once there is one.")
        context["outlet_events"][REQUESTS].add(POOL_WANTED, extra={"day": day})
    return list(jobs or ())


@task(**HEAVY, **LABELLED)
def fit_steps_1_and_2(job: dict[str, str]) -> Any:
    label(job)
    return call("train", **job)


@task(**HEAVY, **LABELLED, multiple_outputs=False)
def gates(job: dict[str, str]) -> dict[str, Any]:
    label(job)
    result = call("gate", **job)
    report_page("model", result["version"])
    return {**result, "label": label(job, result["outcome"])}


@task(outlets=[REQUESTS], **HEAVY, **LABELLED)
def promote(job: dict[str, str], result: dict[str, Any]) -> Any:
    report_page("model", result["version"])
    decision = call("promote", **job)
    rejected = result["outcome"] == "failed"
    label(job, "rejected" if rejected else decision["action"])
    log_wrapped(f"{decision['version']}: {decision['action'].replace('_', ' ')}. {decision['reason']}")
    if rejected:
        raise AirflowSkipException(result["reason"])
    if decision["action"] == "awaiting_approval":
        request = {"vertical": job["vertical"], "version": decision["version"], "reason": result["reason"]}
        get_current_context()["outlet_events"][REQUESTS].add(APPROVAL_WANTED, extra=request)
    return decision


@task_group
def vertical(job: Any) -> Any:
    result = fit_steps_1_and_2(job) >> with_report(gates(job))
    with_report(promote(job, result))
    return result


@task
def update_mlflow() -> None:
    """Once for all verticals, since importing MLflow takes longer than a promotion."""
    call("mirror")


@task(**LIGHT)
def candidate_rejected(results: Any) -> list[dict[str, Any]]:
    """Skipped unless a gate refused a candidate."""
    if isinstance(results, dict):  # Airflow hands over a lone vertical's result without a list
        results = [results]
    rejected = [result for result in results if result["outcome"] == "failed"]
    if not rejected:
        raise AirflowSkipException("no candidate was rejected")
    report_page("model", rejected[0]["version"])
    lines = [f"{result['label']}: {result['reason']}" for result in rejected]
    alert(get_current_context(), "\n".join(["Rejected at the gates:", *lines]))
    return rejected


with DAG(
    **dag_arguments("train", __doc__),
    schedule=FEATURES | POOL,
    params={"day": day_param("the newest day is used")},
    max_active_runs=1,
) as dag:
    jobs = wait_for_upstream("ingest", "features", "crosses") >> plan()
    with_report(candidate_rejected(vertical.expand(job=jobs)))
    # A teardown runs whatever became of the promotions, and leaves the run's state to them.
    dag.get_task("vertical.promote") >> update_mlflow().as_teardown()
