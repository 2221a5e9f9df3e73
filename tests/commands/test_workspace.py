import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from installcast import InstallcastError, Workspace
from installcast.metrics import log_loss
from installcast.tasks.predict import score_file
from installcast.tasks.run import run
from tests.commands.network import configure, day, log_file


@pytest.fixture
def workspace(trained_network):
    return Workspace(trained_network.settings.file)


@pytest.mark.parametrize("task", ["ctr", "cvr"])
def test_the_gate_rows_give_the_gates_figures(workspace, task):
    release = workspace.releases().query("task == @task").iloc[0]
    gate = workspace.examples(task).query("split == 'gate'")
    scores = workspace.model(release["version"], task, refitted=False).predict_proba(gate)[:, 1]
    assert (release["state"], release["rows"]) == ("champion", len(gate))
    assert roc_auc_score(gate["label"], scores, sample_weight=gate["weight"]) == pytest.approx(release["auc"])
    assert log_loss(gate["corrected_label"], scores, gate["weight"]) == pytest.approx(release["log_loss"])


def test_a_field_for_training_alone_is_read_by_the_gates_and_held_by_the_champion(tmp_path):
    features = {"supply": [], "training_only": {"site": "news"}}
    project = configure(tmp_path, days=[1, 2], features=features, synthesized={"click_feedback": {"by": []}})
    assert run(project)["served"]
    workspace = Workspace(project.settings.file)
    release, gate = workspace.releases().iloc[0], workspace.examples().query("split == 'gate'")
    scores = workspace.model(release["version"], refitted=False).predict_proba(gate)[:, 1]
    assert log_loss(gate["label"], scores) == pytest.approx(release["log_loss"], abs=1e-12)
    assert len(workspace.champion().predict_proba(gate.drop(columns="site"))) == len(gate)


def test_examples_have_the_logs_own_columns_and_the_champion_scores_them_as_predict_does(workspace, trained_network):
    file = log_file(trained_network.settings.file.parent, 3)
    logged = pd.read_csv(file, dtype={"user": str, "ad": str}, parse_dates=["time"])
    examples = workspace.examples().set_index("id").loc[logged["id"]]
    for ours, theirs in {"time": "time", "user": "user", "ad": "ad", "site": "site", "label": "clicked"}.items():
        assert examples[ours].tolist() == logged[theirs].tolist()
    champion = workspace.champion()
    assert champion.predict_proba(examples)[:, 1] == pytest.approx(score_file(trained_network, file)["pctr"])
    assert "Fitted on 6,000 rows" in champion._repr_html_()
    explained = champion.explain(workspace.examples(), by="term").drop(columns=["probability", "average"])
    assert explained.prod().pow(1 / len(explained)).tolist() == pytest.approx([1] * explained.shape[1], abs=1e-6)


def test_it_reads_quality_and_experiments_and_writes_nothing(workspace, trained_network):
    def files():
        return {path: path.stat().st_mtime_ns for path in trained_network.folder.rglob("*")}

    before = files()
    assert workspace.quality()["day"].tolist() == [day(1), day(2), day(3)]
    assert "volume" in workspace.quality(str(day(3))).query("source == 'impressions'")["check"].tolist()
    assert workspace.experiments().empty and "verdict" in workspace.experiments()
    assert len(workspace.examples("cvr")) and len(workspace.champion("cvr").weights_)
    assert files() == before


def test_what_is_not_there_is_named(workspace, tmp_path):
    for call, message in [
        (lambda: workspace.examples("cpm"), "these logs give 'ctr' and 'cvr'"),
        (lambda: workspace.examples(vertical="games"), "'games' has no examples"),
        (lambda: workspace.model("v1"), "v1"),
        (lambda: workspace.quality(day(9)), "has not been checked"),
        (lambda: workspace.champion().save(tmp_path / "model"), "installcast export"),
        (lambda: Workspace(configure(tmp_path).settings.file).champion(), "no CTR champion"),
    ]:
        with pytest.raises(InstallcastError, match=message):
            call()
