"""What click feedback does on the TalkingData sample: train before 2017-11-09 and test on that day."""

import tempfile
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.harness import argument_parser, report
from benchmarks.paper import PAPERS_TRAINING
from installcast.datasets import Examples, examples_step, load_examples, model_inputs
from installcast.lake import Project
from installcast.metrics import auc, log_loss, ratio_interval, row_losses
from installcast.metrics.scores import Floats
from installcast.schema.split import Split
from installcast.tasks.ingest import ingest
from installcast.tasks.run import prepare
from installcast.training import refit_model, train_model

EXAMPLE = Path(__file__).parents[1] / "examples" / "talkingdata.yaml"
TEST_DAY = date(2017, 11, 9)
CHOICES = {"none": [], "user": ["user"], "app_and_channel": ["app", "channel"], "all": ["user", "app", "channel"]}


def score_test_day(by: list[str], folder: Path) -> tuple[Examples, Floats]:
    settings = yaml.safe_load(EXAMPLE.read_text())
    settings["logs"]["clicks"]["path"] = str((EXAMPLE.parent / settings["logs"]["clicks"]["path"]).resolve())
    settings |= {"workspace": "workspace", "training": PAPERS_TRAINING, "synthesized": {"click_feedback": {"by": by}}}
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings))
    project = Project.open(folder / "settings.yaml")
    ingest(project, "clicks")
    prepare(project)
    examples = load_examples(
        project.lake, project.lake.ensure(examples_step(project, "cvr", TEST_DAY)), split=Split(by="user")
    )
    is_test = examples.days == np.datetime64(TEST_DAY)
    arguments = (examples.take(~is_test), model_inputs(project), (), project.settings.training)
    test = examples.take(is_test)
    return test, refit_model(*arguments, train_model(*arguments).penalties).predict(test.rows)


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        scored = {name: score_test_day(by, Path(folder)) for name, by in CHOICES.items()}
    test, plain = scored["none"]
    return {"data": "TalkingData", "test_clicks": len(test), "test_installs": int(test.labels.sum())} | {
        name: {
            "auc": auc(test.labels, scores),
            "log_loss": log_loss(test.labels, scores),
            "log_loss_ratio_to_none": asdict(
                ratio_interval(row_losses(test.labels, scores), row_losses(test.labels, plain), test.users)
            ),
        }
        for name, (_, scores) in scored.items()
    }


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    report(measure(), arguments.json)
