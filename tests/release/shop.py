"""Four days of a log with two verticals. `games` has plenty of clicks, and few installs."""

import shutil
from datetime import date, timedelta

import numpy as np
import pandas as pd
import yaml

from installcast.lake import Project
from installcast.metrics import sigmoid
from installcast.registry import ReleaseLog
from installcast.release import model_record
from installcast.release.mlflow_mirror import mirror
from installcast.tasks.gate import gate
from installcast.tasks.promote import promote

DAYS = [date(2021, 3, 1) + timedelta(days=number) for number in range(4)]
ROWS_A_DAY = 12_000
SETTINGS = {
    "logs": {
        "impressions": {
            "path": "logs/{day}.csv",
            "columns": {"time": "at", "user": "who", "vertical": "section", "clicked": "hit", "converted": "got"},
        }
    },
    "features": {"demand": ["ad"], "supply": ["site"], "context": ["noise", "depth"], "numeric": ["depth"]},
    "training": {"l2": [30], "min_positives": 30},
    "crosses": {"methods": []},
    "release": {"mlflow": False},
}


def write_day(folder, day, shift=0.0):
    """`shift` moves the log odds of a click."""
    random, rows = np.random.default_rng(day.toordinal()), ROWS_A_DAY
    ad, site, colour = (random.integers(count, size=rows) for count in (10, 4, 2))
    games = random.random(rows) < 0.25
    pctr = sigmoid(-2.9 + 0.3 * ad + 0.2 * site + 0.8 * colour + shift)
    hit = random.random(rows) < pctr
    got = hit & (random.random(rows) < sigmoid(np.where(games, -1.5 - 3 * (site > 0), 0.8 - site)))
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    columns = {
        "at": [f"{day} {row % 24:02d}:00:00" for row in range(rows)],
        "who": random.integers(20_000, size=rows),
        "section": np.where(games, "games", "news"),
        **{"ad": ad, "site": site, "colour": colour, "noise": random.integers(6000, size=rows)},
        **{"depth": random.random(rows).round(3), "true_pctr": pctr, "hit": hit.astype(int), "got": got.astype(int)},
    }
    pd.DataFrame(columns).to_csv(folder / "logs" / f"{day}.csv", index=False)


def configure(folder, **changes):
    """Open the folder's project, with each given section laid over that of SETTINGS."""
    merged = {name: SETTINGS[name] | change if name in SETTINGS else change for name, change in changes.items()}
    (folder / "installcast.yaml").write_text(yaml.safe_dump(SETTINGS | merged))
    return Project.open(folder / "installcast.yaml")


def copy_of(folder, target):
    return configure(shutil.copytree(folder, target))


def retrain(project, number, vertical="global"):
    """Train, gate and promote through a day. Returns the record and the decision."""
    version = gate(project, vertical, DAYS[number])["version"]
    decision = promote(project, vertical, DAYS[number])
    mirror(project)
    return model_record(project, version), decision


def state(project, vertical="global"):
    return ReleaseLog(project.lake).states()[vertical]


def gate_result(record, name, task):
    (found,) = (each for each in record.gate_results if (each.gate, each.task) == (name, task))
    return found


def stored_files(project):
    return {path: path.stat().st_mtime_ns for path in project.folder.rglob("*.json")}
