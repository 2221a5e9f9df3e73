"""Logs just large enough to learn from, and a way to compare two workspaces."""

import json
from datetime import date, timedelta

import numpy as np
import yaml

from installcast.lake import Project

FIRST_DAY = date(2019, 5, 1)
ROWS_A_DAY = 600
MARKUP = "<script>alert(1)</script><b id=injected>"
SETTINGS = {
    "logs": {
        "impressions": {
            "path": "logs/{day}.csv",
            "columns": {"impression_id": "id", "time": "at", "user": "who", "clicked": "hit"},
        }
    },
    "features": {"demand": ["ad"], "supply": ["site"]},
    "synthesized": {"click_feedback": {"by": ["ad"]}},
    "training": {"min_examples": 300},
    # The tests on real logs pay for discovery and for MLflow.
    "crosses": {"methods": []},
    "release": {"mlflow": False},
}


def day(number):
    return FIRST_DAY + timedelta(days=number)


def write_day(folder, when, rows=ROWS_A_DAY):
    random = np.random.default_rng(when.toordinal())
    ads, sites, users = (random.integers(count, size=rows) for count in (6, 4, 2000))
    clicked = random.random(rows) < 0.05 + 0.1 * ads
    lines = [
        f"{when}-{row},{when} {row % 24:02d}:00:00,u{users[row]},ad{ads[row]},site{sites[row]},{clicked[row]:d}\n"
        for row in range(rows)
    ]
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    (folder / "logs" / f"{when}.csv").write_text("id,at,who,ad,site,hit\n" + "".join(lines))


def break_day(folder, when):
    """Put markup where half of the day's times belong, which quarantines enough rows to block it."""
    write_day(folder, when)
    file = folder / "logs" / f"{when}.csv"
    file.write_text(file.read_text().replace(f",{when} 1", f",{MARKUP} 1"))


def write_project(folder, days, **changes):
    for number in range(days):
        write_day(folder, day(number))
    (folder / "installcast.yaml").write_text(yaml.safe_dump(SETTINGS | changes))
    return Project.open(folder / "installcast.yaml")


def manifests(project):
    """The latest manifest of everything stored, by name."""
    files = sorted((project.folder / "manifests").rglob("*.json"))
    return {str(file.parent.relative_to(project.folder / "manifests")): json.loads(file.read_text()) for file in files}
