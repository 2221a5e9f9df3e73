"""From file to scores on TalkingData's and Avazu's public samples: `run`, then `predict` on rows kept apart.

The samples are read from ../shared/data beside the checkout. Each reference is scikit-learn's one-hot LR on the same
split, with the best of four penalties.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from benchmarks.harness import argument_parser, progress, report
from installcast.lake import Project
from installcast.metrics import auc, log_loss
from installcast.tasks.predict import predict
from installcast.tasks.run import prepare, read_files, run

CHECKOUT = Path(__file__).resolve().parents[1]
DATA = CHECKOUT.parent / "shared" / "data"


@dataclass(frozen=True)
class RealLog:
    name: str  # of its settings in examples/
    label: str
    score: str
    is_test: Callable[[pd.DataFrame], Any]
    least_auc: float
    reference_log_loss: float
    tolerance: float


LOGS = (
    RealLog(
        "talkingdata", "is_attributed", "pcvr", lambda rows: rows["click_time"] >= "2017-11-09", 0.96, 0.0077, 0.05
    ),
    RealLog("avazu", "click", "pctr", lambda rows: np.arange(len(rows)) % 4 == 0, 0.70, 0.4257, 0.01),
)


def measure(log: RealLog, seeds: int, changes: dict[str, Any], folder: Path) -> dict[str, Any]:
    settings = yaml.safe_load((CHECKOUT / "examples" / f"{log.name}.yaml").read_text()) | changes
    (source,) = settings["logs"].values()
    rows = pd.read_csv(DATA / Path(source["path"]).name, dtype=str, keep_default_na=False)
    test = log.is_test(rows)
    rows[~test].to_csv(folder / "train.csv", index=False)
    rows[test].to_csv(folder / "test.csv", index=False)
    labels, source["path"] = rows[log.label][test].to_numpy(np.float64), "train.csv"

    def project_of(workspace: str, seed: int) -> Project:
        chosen = settings | {"workspace": workspace, "training": {"split_seed": seed}}
        (folder / "installcast.yaml").write_text(yaml.safe_dump(chosen))
        return Project.open(folder / "installcast.yaml")

    # The split seed plays no part in reading and checking, so each seed starts from a copy of those.
    checked = project_of("checked", 0)
    read_files(checked)
    prepare(checked)
    results = []
    for seed in range(seeds):
        shutil.copytree(checked.folder, folder / f"seed_{seed}")
        project = project_of(f"seed_{seed}", seed)
        summary = run(project)
        result: dict[str, Any] = {"seed": seed, "gates": summary["models"][0]["gates"]["reason"], "met": False}
        if summary["served"]:
            predict(project, folder / "test.csv", folder / "scores.csv")
            scores = pd.read_csv(folder / "scores.csv")[log.score].to_numpy()
            result |= {"auc": auc(labels, scores), "log_loss": log_loss(labels, scores)}
            most_loss = log.reference_log_loss * (1 + log.tolerance)
            result["met"] = result["auc"] >= log.least_auc and result["log_loss"] <= most_loss
        progress("%s: %s", log.name, result)
        results.append(result)
    served = pd.DataFrame(results).reindex(columns=["auc", "log_loss"]).dropna()
    return {
        f"{log.name}_champions": len(served),
        f"{log.name}_seeds_on_target": sum(result["met"] for result in results),
        f"{log.name}_auc": served["auc"].median(),
        f"{log.name}_log_loss": served["log_loss"].median(),
        log.name: results,
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="how many values of training.split_seed")
    parser.add_argument("--no-crosses", action="store_true", help="set crosses.methods to []")
    parser.add_argument("--only", choices=[log.name for log in LOGS])
    given = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"the public sample logs are not in {DATA}")
    changes = {"release": {"mlflow": False}} | ({"crosses": {"methods": []}} if given.no_crosses else {})
    metrics: dict[str, Any] = {"seeds": given.seeds}
    for log in (log for log in LOGS if given.only in (None, log.name)):
        with tempfile.TemporaryDirectory() as folder:
            metrics |= measure(log, given.seeds, changes, Path(folder))
    report(metrics, given.json)


if __name__ == "__main__":
    main()
