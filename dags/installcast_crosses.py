"""Discovers which pairs of fields are worth crossing, and stores them as a dated pool.

It runs each Sunday, and when training finds that there is no pool yet. Each method proposes pairs, vetting keeps
those that help on held-out rows, and the new pool wakes training.

| When | It means | Do |
|---|---|---|
| A task fails at once | A setting is wrong; the log's last line says which | Mend it; clear the task |
| A task fails after retries | A crash, most often for want of memory | Lower `training.max_negatives`; clear the task |
| Everything is skipped | No day has been ingested and admitted yet | Trigger the ingest DAG |

After a failure, daily training goes on with the pool that it has. Only the first model waits for the first pool.
"""

from typing import Any

from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, get_current_context, task

from installcast_wiring.calls import call
from installcast_wiring.days import day_param, run_day
from installcast_wiring.links import report_page, with_report
from installcast_wiring.policy import HEAVY, dag_arguments, wait_for_upstream
from installcast_wiring.project import POOL, POOL_WANTED, PROJECT


@task(**HEAVY)
def propose(method: str) -> Any:
    report_page("crosses")
    return call("propose", method=method, day=run_day(get_current_context()), skip_if_not_ready=True)


@task(outlets=[POOL], **HEAVY)
def vet() -> Any:
    report_page("crosses")
    context = get_current_context()
    context["outlet_events"][POOL].extra = {"day": run_day(context)}
    return call("vet", day=run_day(context), skip_if_not_ready=True)


with DAG(
    **dag_arguments("crosses", __doc__),
    schedule=AssetOrTimeSchedule(timetable=CronTriggerTimetable("0 12 * * 0", timezone="UTC"), assets=POOL_WANTED),
    params={"day": day_param("the newest day is used")},
    max_active_runs=1,
) as dag:
    start, pool = wait_for_upstream("ingest", "features"), with_report(vet())
    proposals = [start >> with_report(propose.override(task_id=method)(method)) for method in PROJECT["methods"]]
    (proposals or start) >> pool
