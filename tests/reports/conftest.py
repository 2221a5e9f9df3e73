import numpy as np
import pandas as pd
import pytest
import yaml

from installcast.lake import Project
from installcast.tasks.analyse import analyse
from installcast.tasks.run import run
from tests.reports.reading import BROKEN_DAY, DAYS, MARKUP

ROWS = 1500
ROLES = ("time", "user", "clicked", "converted", "conversion_time", "ad", "campaign", "vertical", "bucket", "spend")
SETTINGS = {
    "logs": {
        "impressions": {
            "path": "logs/{day}.csv",
            "columns": {role: role for role in (*ROLES, "target_cpi")},
            "labels_final": True,
        }
    },
    "features": {"demand": ["ad"], "supply": ["site"]},
    "training": {"min_examples": 300, "l2": [1, 10]},
    "crosses": {"methods": [], "pinned": [["ad", "site"]]},
    "release": {"mlflow": False},
}


def traffic(day):
    random = np.random.default_rng(day.toordinal())
    ads, sites, users, seconds = (random.integers(count, size=ROWS) for count in (6, 4, 5000, 70_000))
    times = np.datetime64(day, "s") + seconds
    clicked = random.random(ROWS) < 0.1 + 0.1 * ads
    converted = clicked & (random.random(ROWS) < 0.1 + 0.15 * sites)
    return pd.DataFrame(
        {
            "time": times.astype(str),
            "user": users,
            "clicked": clicked.astype(int),
            "converted": converted.astype(int),
            "conversion_time": np.where(converted, (times + 600 * (1 + ads)).astype(str), ""),
            "ad": ads,
            "site": sites,
            "campaign": [f"campaign {ad} {MARKUP}" for ad in ads],
            "vertical": f"news {MARKUP}",
            "bucket": np.where(users % 2, "control", f"test {MARKUP}"),
            "spend": 0.5 * clicked,
            "target_cpi": 1 + ads / 4,
        }
    )


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Models, crosses and an A/B test, on logs with markup in their names and one day broken."""
    folder = tmp_path_factory.mktemp("reported")
    (folder / "logs").mkdir()
    for day in DAYS:
        rows = traffic(day)
        if day == BROKEN_DAY:
            rows.loc[: ROWS // 5 - 1, "time"] = MARKUP
        rows.to_csv(folder / "logs" / f"{day}.csv", index=False)
    (folder / "installcast.yaml").write_text(yaml.safe_dump(SETTINGS))
    project = Project.open(folder / "installcast.yaml")
    run(project)
    analyse(project)
    return project
