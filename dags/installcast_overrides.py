"""Accepts a blocked day, excludes rows, or withdraws one of those, and records who did it and why.

A day's report links to this form, filled in. Features and training follow by themselves.

| When | It means | Do |
|---|---|---|
| `apply` fails at once | It cannot be done; the log's last line says why | Trigger it again with a corrected form |
| It fails after retries | A crash | Clear the task: an override is recorded once |
"""

from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task

from installcast_wiring.calls import call_once
from installcast_wiring.links import report_page, with_report
from installcast_wiring.policy import LIGHT, dag_arguments
from installcast_wiring.project import INGESTED

ACTIONS = {
    "accept": "accept: let a day in that is blocked or has an alert",
    "exclude": "exclude: keep out the rows that meet a condition",
    "withdraw": "withdraw: undo an earlier override",
}


def optional(title: str, description: str, kind: str = "string") -> Param:
    return Param(None, type=["null", kind], title=title, description=description)


FORM = {
    "action": Param("accept", type="string", enum=list(ACTIONS), values_display=ACTIONS, title="Action"),
    "day": optional("Day", "To accept, or the first to exclude from, as 2026-03-10 in UTC."),
    "last_day": optional("Last day", "To exclude from. Left empty, the first."),
    "log": optional("Log", "Left empty, all logs are accepted, and the main log's rows are excluded."),
    "where": optional("Condition", "To exclude, in SQL, such as channel = '107'."),
    "number": optional("Override", "The number of the one to withdraw.", "integer"),
    "reason": Param("manual, in Airflow", type="string", minLength=1, title="Reason", description="For the record."),
}


@task(outlets=[INGESTED], **LIGHT)
def apply() -> Any:
    context = get_current_context()
    actor = context["dag_run"].triggering_user_name or "airflow"
    done = call_once("override", actor=actor, **{key: context["params"][key] for key in FORM})
    report_page("quality", done["days"][-1])
    context["outlet_events"][INGESTED].extra = {"days": done["days"]}
    return done


with DAG(**dag_arguments("overrides", __doc__), schedule=None, params=FORM, max_active_runs=1) as dag:
    with_report(apply())
