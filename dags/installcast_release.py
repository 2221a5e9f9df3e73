"""Approves, promotes or rolls back a model, and records who did it and why.

**Manually**, choose an action in the form. After a rollback nothing is promoted automatically until you `resume`.

**For approval**, training starts a run for each candidate that passed, and the question appears under
*Required actions*. Unanswered after a day, it counts as *Reject*, which leaves the champion serving.

| When | It means | Do |
|---|---|---|
| `apply` or `approve` fails at once | It cannot be done; the log's last line says why | See `installcast models` |
| A task fails after retries | A crash | Clear the task: a change is recorded whole or not at all |
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Param, get_current_context, task, task_group
from airflow.sdk.exceptions import AirflowSkipException

from installcast_wiring.alerts import alert
from installcast_wiring.calls import call
from installcast_wiring.links import report_page, with_report
from installcast_wiring.policy import LIGHT, dag_arguments
from installcast_wiring.project import APPROVAL_WANTED

ACTIONS = {
    "approve": "approve: let a candidate that passed its gates serve",
    "promote": "promote: make a version the champion",
    "rollback": "rollback: take an hourly update out, or else return to the champion before; then hold",
    "resume": "resume: end the hold after a rollback",
}
FORM = {
    "action": Param("approve", type="string", enum=list(ACTIONS), values_display=ACTIONS, title="Action"),
    "vertical": Param("global", type="string", minLength=1, title="Vertical"),
    "version": Param(None, type=["null", "string"], title="Version", description="Left empty, the obvious one."),
    "reason": Param("manual, in Airflow", type="string", minLength=1, title="Reason", description="For the history."),
}


@task(**LIGHT)
def apply() -> Any:
    """Do what the form asks."""
    context = get_current_context()
    run = context["dag_run"]
    if run.run_type == "asset_triggered":
        raise AirflowSkipException("this run asks for approval")
    return call("release", actor=run.triggering_user_name or "airflow", **{key: context["params"][key] for key in FORM})


@task(**LIGHT)
def candidates() -> list[dict[str, Any]]:
    """List the candidates that training has sent for approval."""
    context = get_current_context()
    requests = {event.extra["version"]: event.extra for event in context["dag_run"].consumed_asset_events}
    for request in requests.values():
        alert(context, f"{request['vertical']}: candidate {request['version']} awaits approval in Airflow")
    return list(requests.values())


@task(**LIGHT)
def question(candidate: dict[str, Any]) -> str:
    report_page("model", candidate["version"])
    return f"Promote {candidate['version']} in {candidate['vertical']}? {candidate['reason']}"


@task(**LIGHT)
def approve(candidate: dict[str, Any], answer: dict[str, Any]) -> Any:
    report_page("model", candidate["version"])
    if answer["chosen_options"] != ["Approve"]:
        raise AirflowSkipException("not approved, so the champion stays")
    return call(
        "release",
        action="approve",
        vertical=candidate["vertical"],
        version=candidate["version"],
        actor=answer["responded_by_user"]["name"],
        reason=answer["params_input"].get("comment") or "approved in Airflow",
    )


@task_group
def approval(candidate: Any) -> None:
    asked = HITLOperator(
        task_id="ask",
        subject=with_report(question(candidate)),
        options=["Approve", "Reject"],
        defaults="Reject",
        params={"comment": Param(None, type=["null", "string"], title="Comment", description="For the history.")},
        response_timeout=timedelta(days=1),
        execution_timeout=None,
        pool=LIGHT["pool"],
    )
    with_report(approve(candidate, asked.output))


# Many runs at once, so that open questions never hold up a rollback.
with DAG(**dag_arguments("release", __doc__), schedule=[APPROVAL_WANTED], params=FORM, max_active_runs=256) as dag:
    with_report(apply())
    approval.expand(candidate=candidates())
