import shutil
import socket
import subprocess
import sys
from urllib.parse import quote

import pytest

from installcast.tasks.release import release
from tests.release.shop import DAYS, configure, retrain

pytestmark = pytest.mark.slow  # MLflow takes seconds to import and to make its database


def client_of(project):
    from mlflow import MlflowClient

    uri = f"sqlite:///{quote(str(project.folder))}/mlflow/mlflow.db"
    return MlflowClient(uri, uri)


def champion(client, vertical="global"):
    return client.get_model_version_by_alias(f"installcast_{vertical}", "champion")


def test_lineage_and_aliases_follow_the_log_through_a_move(project, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, _ = retrain(configure(folder, release={"mlflow": True}), 2)
    moved = configure(shutil.move(folder, tmp_path / "moved 100%?"), release={"mlflow": True})
    second, _ = retrain(moved, 3)
    client = client_of(moved)
    run = client.get_run(champion(client).run_id).data
    assert (run.tags["version"], run.tags["ctr.gate.bias"]) == (second.version, "passed")
    assert (
        run.params["input.examples/default/ctr/2021-03-04"] == second.lineage.inputs["examples/default/ctr/2021-03-04"]
    )
    assert (run.params["training.l2"], run.params["days"].count("2021-03")) == ("[30.0]", 4)
    assert run.metrics["cvr.test.auc"] == second.candidate.tasks["cvr"].test.auc

    release(moved, "rollback", "global", actor="kim", reason="CPI rose")
    assert champion(client).tags["version"] == first.version
    assert champion(client).tags["release.3"].endswith("rollback by kim: CPI rose")
    assert [path.name for path in tmp_path.iterdir()] == ["moved 100%?"]


PROMOTE = """
import datetime, sys
from installcast.lake import Project
from installcast.release.mlflow_mirror import mirror
from installcast.tasks.promote import promote
promote(project := Project.open(sys.argv[1]), sys.argv[2], datetime.date.fromisoformat(sys.argv[3]))
mirror(project)
print("mlflow" in sys.modules)
"""


def test_parallel_tasks_share_one_database_and_a_rerun_does_not_import_mlflow(project, folder):
    project = configure(folder, release={"mlflow": True})

    def start(vertical):
        arguments = [sys.executable, "-c", PROMOTE, project.settings.file, vertical, str(DAYS[3])]
        return subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True)

    assert "True\n" in [process.communicate()[0] for process in [start("global"), start("news")]]
    client = client_of(project)
    assert [int(champion(client, vertical).version) for vertical in ("global", "news")] == [1, 1]
    assert start("global").communicate()[0] == "False\n"


def test_an_outage_blocks_nothing_and_is_caught_up(project, folder, caplog):
    with socket.socket() as silent:  # bound and not listening, so it refuses
        silent.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert retrain(configure(folder, release={"mlflow": True}, tracking_uri=uri), 2)[1]["action"] == "promoted"
    assert "MLflow was not updated" in caplog.text
    retrain(configure(folder, release={"mlflow": True}), 3)
    assert len(client_of(project).search_model_versions()) == 2


def test_stray_files_are_passed_over(project, folder, caplog):
    first, _ = retrain(project, 2)
    for stray in ("releases/.DS_Store", "releases/00000001.json~", f"manifests/gates/{first.version}/notes.txt"):
        (project.folder / stray).write_text("not JSON")
    second, _ = retrain(configure(folder, release={"mlflow": True}), 3)
    assert "MLflow was not updated" not in caplog.text
    assert champion(client_of(project)).tags["version"] == second.version


def test_two_workers_that_both_find_a_record_missing_leave_one_run_and_one_version(project, tmp_path, monkeypatch):
    from installcast.release.mlflow_store import MlflowStore

    record, _ = retrain(project, 3)
    (project.folder / "mlflow").mkdir()
    first, second = (MlflowStore(project, project.folder / "mlflow") for _ in range(2))
    for method in ("create_run", "create_model_version"):
        create = getattr(first._client, method)

        def with_the_other_worker(*arguments, create=create, method=method, **options):
            getattr(second._client, method)(*arguments, **options)
            return create(*arguments, **options)

        monkeypatch.setattr(first._client, method, with_the_other_worker)
    first.put_record(record)
    client = client_of(project)
    (version,), (run,) = client.search_model_versions(), client.search_runs([first._experiment])
    assert (version.run_id, run.data.tags["outcome"]) == (run.info.run_id, "passed")
