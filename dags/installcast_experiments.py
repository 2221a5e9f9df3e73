"""Compares the buckets of an A/B test by business metrics, and gives a verdict: promote, reject or too early.

New features wake it. The verdict is advice and changes no champion: read it in the task's **Report**, and act on it
in the release DAG.

| When | It means | Do |
|---|---|---|
| `analyse` is skipped | No day has been admitted yet | Trigger the ingest DAG |
| It fails at once | A setting is wrong; the log's last line says which | Mend it; clear the task |
| It fails after retries | A crash, such as a full disk | Read the traceback; clear the task |
"""

from typing import Any

from airflow.sdk import DAG, get_current_context, task

from installcast_wiring.calls import call
from installcast_wiring.days import day_param, run_day
from installcast_wiring.links import report_page, with_report
from installcast_wiring.policy import dag_arguments
from installcast_wiring.project import FEATURES


@task
def analyse() -> Any:
    report_page("experiments")
    return call("analyse", day=run_day(get_current_context()), skip_if_not_ready=True)


with DAG(
    **dag_arguments("experiments", __doc__),
    schedule=[FEATURES],
    params={"day": day_param("the newest day is used")},
    max_active_runs=1,
) as dag:
    with_report(analyse())
