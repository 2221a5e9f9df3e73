"""A small ad network with known rates: one log whose rows hold their outcomes, and a weekly copy of the ads."""

import contextlib
import io
import logging
import shutil
import sys
from datetime import date, timedelta
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import yaml

from installcast.cli import main
from installcast.lake import Project
from installcast.model import load_bundle
from installcast.registry import ReleaseLog
from installcast.schema.days import start_of

ADS = 24
OUTCOMES = {"clicked": "clicked", "conversion_time": "installed_at"}
SETTINGS = {
    "logs": {
        "impressions": {
            "path": "logs/{day}.csv",
            "columns": {"impression_id": "id", "time": "time", "user": "user", "ad": "ad", **OUTCOMES},
        }
    },
    "tables": {"ads": {"path": "ads/{day}.csv", "key": "ad"}},
    "attribution": {"conversion_window_days": 1, "max_delay_days": 1},
    "features": {"demand": ["ad", "category", "rating", "advertiser"], "supply": ["site"]},
    "synthesized": {"window_days": 2, "click_feedback": {"by": ["user"]}, "lookalikes": {"enabled": False}},
    "training": {"window_days": 3, "l2": [3]},
    "quality": {"history_days": 2},
    "experiments": {"window_days": 3},
    "crosses": {"methods": []},
    "release": {"mlflow": False},
}


def day(number):
    return date(2024, 3, 1) + timedelta(days=number - 1)


def true_ctr(ads):
    """From the category, the rating and the advertiser alone."""
    return 1 / (1 + np.exp(2.5 - 1.2 * (ads % 2) - 0.9 * (ads // 2 % 2) - 0.6 * (ads // 4 % 3)))


def write_ads(folder, number):
    """Ads from ADS on are in the table but never shown."""
    ads = np.arange(ADS + 12)
    table = {"ad": ads, "category": ads % 2, "rating": ads // 2 % 2, "advertiser": ads // 4 % 3}
    (folder / "ads").mkdir(parents=True, exist_ok=True)
    pd.DataFrame(table).to_csv(folder / "ads" / f"{day(number)}.csv", index=False)


def write_day(folder, number, rows=2000, seed=0):
    random = np.random.default_rng([number, seed])
    ads = random.integers(ADS, size=rows)
    times = pd.Series(start_of(day(number)) + pd.to_timedelta(random.integers(86_400, size=rows), "s"))
    clicked = random.random(rows) < true_ctr(ads)
    installed = clicked & (random.random(rows) < 0.15 + 0.5 * (ads % 2))
    log = {
        "id": [f"{number}-{row}" for row in range(rows)],
        "time": times,
        "user": random.integers(1500, size=rows),
        "ad": ads,
        "site": random.choice(["news", "mail"], rows),
        "clicked": clicked.astype(int),
        "installed_at": (times + pd.to_timedelta(random.integers(6 * 3600, size=rows), "s")).where(installed),
    }
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    pd.DataFrame(log).to_csv(log_file(folder, number), index=False)
    if number % 7 == 1:
        write_ads(folder, number)


def log_file(folder, number):
    return folder / "logs" / f"{day(number)}.csv"


def configure(folder, days=(), **changes):
    """Write those days and the settings, in which each change is merged into its section."""
    for number in days:
        write_day(folder, number)
    merged = {
        key: SETTINGS.get(key, {}) | value if isinstance(value, dict) else value for key, value in changes.items()
    }
    (folder / "installcast.yaml").write_text(yaml.safe_dump(SETTINGS | merged))
    return Project.open(folder / "installcast.yaml")


def copy_of(project, target):
    shutil.copytree(project.settings.file.parent, target, dirs_exist_ok=True)
    return Project.open(target / "installcast.yaml")


def command(*arguments):
    """Run the command's entry point in this process. Returns the exit code, standard output and standard error."""
    output, errors, logger = io.StringIO(), io.StringIO(), logging.getLogger("installcast")
    with (
        mock.patch.object(sys, "argv", ["installcast", *map(str, arguments)]),
        mock.patch.multiple(logger, handlers=[], propagate=True, level=logger.level),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(errors),
    ):
        try:
            main()
        except SystemExit as stop:
            return stop.code, output.getvalue(), errors.getvalue()
    raise AssertionError("the command did not exit")


def manifests(project):
    return {f"{kind}/{key}": project.lake.manifest(kind, key) for kind, key in project.lake.names()}


def rebuilt(project, before):
    return {name for name, manifest in manifests(project).items() if before.get(name) != manifest}


def tables(project, without=()):
    """The rows of every stored table, in no order, by manifest and table."""
    return {
        (name, table): sorted(
            repr(row)
            for path in project.lake.paths([manifest], table)
            for row in pq.read_table(path, partitioning=None).to_pylist()
        )
        for name, manifest in manifests(project).items()
        for table, keys in manifest.files.items()
        if keys and keys[0].endswith(".parquet") and not name.startswith(without)
    }


def champion(project):
    """The global champion's version, with all its weights."""
    release = ReleaseLog(project.lake).champions()["global"]
    models = load_bundle(project.lake, release.bundle).models.values()
    return release.version, np.concatenate([term.weights for model in models for term in model.terms]).round(8).tolist()


def promotions(project):
    return [entry.version for entry in ReleaseLog(project.lake).history() if entry.action == "promote"]
