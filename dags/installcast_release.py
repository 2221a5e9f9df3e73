"""Approves, rejects, promotes or rolls back a model, and records who did it and why.

**Manually**, choose an action in the form. After a rollback nothing is promoted automatically until you `resume`.

**For approval**, training starts a run for each candidate that passed, and the question appears under
*Required actions*. Unanswered after `airflow.approval_hours`, it counts as *Reject*, which leaves the champion serving.
Either answer is recorded, and no version is asked about twice.

| When | It means | Do |
|---|---|---|
| `apply` or `record` fails at once | It cannot be done; the log's last line says why | See `installcast models` |
| A task fails after retries | A crash | Clear the task: a change is recorded once |
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Param, get_current_context, task, task_group
from airflow.sdk.exceptions import AirflowSkipException

from installcast_wiring.alerts import alert
from installcast_wiring.calls import call, call_once
from installcast_wiring.links import report_page, with_report
from installcast_wiring.policy import LIGHT, dag_arguments
from installcast_wiring.project import APPROVAL_WANTED, PROJECT
from installcast_wiring.questions import question_body

TIME_TO_ANSWER = timedelta(hours=PROJECT["approval_hours"])
ACTIONS = {
    "approve": "approve: let a candidate that passed its gates serve",
    "reject": "reject: turn down a candidate or a challenger",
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
    actor = run.triggering_user_name or "airflow"
    return call_once("release", actor=actor, **{key: context["params"][key] for key in FORM})


@task(inlets=[APPROVAL_WANTED], **LIGHT)
def candidates() -> list[dict[str, Any]]:
    """List the candidates that training has sent for approval, but for those whose question is still open."""
    context = get_current_context()
    events = list(context["dag_run"].consumed_asset_events)
    if not events:
        return []
    first = min(event.timestamp for event in events)
    recent = context["inlet_events"][APPROVAL_WANTED].after((first - TIME_TO_ANSWER).isoformat())
    asked = {
        event.extra["version"]
        for event in recent
        if event.timestamp < first and any(run.state in ("queued", "running") for run in event.created_dagruns)
    }
    return list({each.extra["version"]: each.extra for each in events if each.extra["version"] not in asked}.values())


@task(**LIGHT)
def question(candidate: dict[str, Any]) -> dict[str, str]:
    version = candidate["version"]
    report_page("model", version)
    facts = call("approval_question", version=version, skip_if_not_ready=True)
    alert(get_current_context(), f"{facts['vertical']}: candidate {version} awaits approval in Airflow")
    return {"subject": f"Promote {version} in {facts['vertical']}?", "body": question_body(version, facts)}


@task(**LIGHT)
def record(candidate: dict[str, Any], answer: dict[str, Any]) -> Any:
    report_page("model", candidate["version"])
    action, person = answer["chosen_options"][0].lower(), answer["responded_by_user"]
    model = {"action": action, "vertical": candidate["vertical"], "version": candidate["version"]}
    if person:
        reason = answer["params_input"].get("comment") or f"answered {action.capitalize()} in Airflow"
        return call_once("release", actor=person["name"], reason=reason, **model)
    call(
        "approval_question", version=candidate["version"], skip_if_not_ready=True
    )  # it may have been settled elsewhere
    return call_once("release", actor="airflow", reason=f"no answer in {PROJECT['approval_hours']:g} hours", **model)


@task_group
def approval(candidate: Any) -> None:
    text = with_report(question(candidate))
    asked = HITLOperator(
        task_id="ask",
        subject=text["subject"],
        body=text["body"],
        options=["Approve", "Reject"],
        defaults="Reject",
        params={"comment": Param(None, type=["null", "string"], title="Comment", description="For the history.")},
        response_timeout=TIME_TO_ANSWER,
        execution_timeout=None,
        pool=LIGHT["pool"],
    )
    with_report(record(candidate, asked.output))


# Many runs at once, so that open questions never hold up a rollback.
with DAG(**dag_arguments("release", __doc__), schedule=[APPROVAL_WANTED], params=FORM, max_active_runs=256) as dag:
    with_report(apply())
    approval.expand(candidate=candidates())
