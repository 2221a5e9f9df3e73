"""From `import` to a fitted model on the Avazu sample: `ResponseModel` against LightGBM with 300 trees.

Each fit is a process of its own, which imports, reads the file and fits on three rows in four, with every core.
The two take turns, after one fit each that fills the caches of compiled code.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import argument_parser, progress, report

FILE = Path(__file__).parents[2] / "shared" / "data" / "avazu_impressions.csv.gz"
PROGRAM = """
import json, sys, time
wall, cpu = time.perf_counter(), time.process_time()
import pandas as pd
{imports}
rows = pd.read_csv(sys.argv[1]).drop(columns=["id", "hour"])
labels, test = rows.pop("click"), rows.index % 4 == 0
{prepare}
model.fit(rows[~test], labels[~test])
found = dict(seconds=time.perf_counter() - wall, cpu_seconds=time.process_time() - cpu)
from sklearn.metrics import log_loss, roc_auc_score
scores = model.predict_proba(rows[test])[:, 1]
print(json.dumps(found | dict(auc=roc_auc_score(labels[test], scores), log_loss=log_loss(labels[test], scores))))
"""
CONTENDERS = {
    "installcast": PROGRAM.format(imports="from installcast import ResponseModel", prepare="model = ResponseModel()"),
    "lightgbm": PROGRAM.format(
        imports="from lightgbm import LGBMClassifier",
        prepare="rows, model = rows.astype('category'), LGBMClassifier(n_estimators=300, verbose=-1)",
    ),
}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if not FILE.is_file():
        parser.error(f"{FILE} is not there")
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in CONTENDERS}
    for _ in range(1 + arguments.repeats):
        for name, program in CONTENDERS.items():
            runs[name].append(json.loads(subprocess.check_output([sys.executable, "-c", program, FILE])))
            progress("%s: %.1f s", name, runs[name][-1]["seconds"])
    medians = {
        name: {key: statistics.median(run[key] for run in own[1:]) for key in own[0]} for name, own in runs.items()
    }
    ratios = {
        f"{key}_ratio": medians["installcast"][key] / medians["lightgbm"][key] for key in ("seconds", "cpu_seconds")
    }
    report(ratios | medians, arguments.json)


if __name__ == "__main__":
    main()
