"""The DAGs under `installcast up`."""

import os
import signal
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import yaml

from installcast.registry import ReleaseLog
from installcast.tasks.status import status
from tests.airflow_dags import tiny
from tests.airflow_dags.running import running_airflow, wait_until

pytestmark = pytest.mark.airflow


def promotions(project):
    return [entry for entry in ReleaseLog(project.lake).history() if entry.vertical == "global"]


def champion(project):
    return ReleaseLog(project.lake).champions().get("global")


def test_live_logs_a_stop_a_late_day_and_approval(tmp_path):
    """One story, because each start of Airflow is dear."""
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    late = yesterday - timedelta(days=1)
    project = tiny.write_project(tmp_path, days=0, release={"promotion": "approval", "mlflow": False})
    tiny.write_day(tmp_path, yesterday, rows=4000)
    obstacle = hold_up_the_checks(project, yesterday)

    with running_airflow(project.settings.file) as airflow:
        wait_until(lambda: states(airflow, "features").get("check_against_history") == "running", "the checks")
        processes = psutil.Process(airflow.process.pid).children(recursive=True)
        assert listening_hosts(processes) == {"127.0.0.1"}
        first_password = airflow.password
    assert airflow.process.returncode == 0
    assert processes_of(project) == []
    obstacle.unlink()

    with running_airflow(project.settings.file) as airflow:
        assert airflow.password == first_password
        (scheduled,) = airflow.runs("ingest")
        assert airflow.report_link(scheduled, "impressions").endswith(f"/installcast/quality/{yesterday}")
        # The run that the stop interrupted is still under way as another day arrives.
        assert [run["state"] for run in airflow.runs("features")] == ["running"]
        tiny.write_day(tmp_path, late, rows=4000)
        airflow.trigger("ingest", day=str(late))
        airflow.settle(ignoring=["release"])
        assert airflow.failures() == []
        assert [(day["day"], day["state"]) for day in status(project)["days"]] == [
            (str(late), "complete"),
            (str(yesterday), "complete"),
        ]
        assert champion(project) is None
        (checks,) = (each for each in airflow.tasks(airflow.runs("features")[0]) if each["try_number"] > 1)
        assert (checks["task_id"], checks["max_tries"] - checks["try_number"]) == ("check_against_history", 1)
        assert airflow.api("GET", "monitor/health")["triggerer"]["status"] == "healthy"

        (asking,) = wait_until(lambda: open_questions(airflow), "the question")  # though training ran twice
        (question,) = airflow.questions(asking)
        (waiting,) = (each["detail"] for each in status(project)["findings"] if "awaits approval" in each["title"])
        assert f"({airflow.url}/installcast/model/{waiting}) would be the first champion" in question["body"]
        assert "| CTR | candidate | 0." in question["body"]
        airflow.answer(asking, "approval.ask", "Approve", comment="looks right")
        wait_until(lambda: champion(project), "the approval")
        assert champion(project).day == yesterday
        assert (promotions(project)[-1].actor, promotions(project)[-1].reason) == ("admin", "looks right")
        assert champion(project).version in airflow.http.get("/installcast/").text  # its renderer must end too

        approved, unanswered = champion(project), {"airflow": {"approval_hours": 0.0003}}
        settings = yaml.safe_load(project.settings.file.read_text()) | {"training": {"min_examples": 301}}
        parsed = airflow.api("GET", "dags/installcast_release")["last_parsed_time"]
        project.settings.file.write_text(yaml.safe_dump(settings | unanswered))
        wait_until(lambda: airflow.api("GET", "dags/installcast_release")["last_parsed_time"] != parsed, "the new DAG")
        airflow.trigger("train")
        wait_until(lambda: promotions(project)[-1].action == "reject", "the question's timeout")
        assert (promotions(project)[-1].reason, champion(project)) == ("no answer in 0.0003 hours", approved)
        airflow.process.send_signal(signal.SIGTERM)
        assert airflow.process.wait() == 0
    assert processes_of(project) == []


def hold_up_the_checks(project, day):
    """Put a pipe where the checks against history look for their last result, so that they run until stopped."""
    pipe = project.folder / f"manifests/history/impressions/{day}/00000001.json"
    pipe.parent.mkdir(parents=True)
    os.mkfifo(pipe)
    return pipe


def states(airflow, dag):
    return {task: state for latest in airflow.runs(dag)[-1:] for task, state in airflow.states(latest).items()}


def open_questions(airflow):
    return [run for run in airflow.runs("release") if "awaiting_input" in airflow.states(run).values()]


def listening_hosts(processes):
    pids = {process.pid for process in processes}
    return {found.laddr.ip for found in psutil.net_connections() if found.pid in pids and found.status == "LISTEN"}


def processes_of(project):
    """Everything that `up` starts, however far down, works in its Airflow's folder."""
    home = str(project.folder / "airflow")
    return [process.info for process in psutil.process_iter(["cwd", "cmdline"]) if process.info["cwd"] == home]
