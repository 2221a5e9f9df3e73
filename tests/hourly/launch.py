"""Three whole days of logs, and a fourth on which a campaign starts at nine and does far better than the rest."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import yaml

from installcast.lake import Project
from installcast.metrics import sigmoid

DAYS = [date(2021, 3, 1) + timedelta(days=number) for number in range(4)]
TODAY, NOON = DAYS[-1], f"{DAYS[-1]}T12"
ROWS_A_DAY, NEW_AD = 12_000, 12
NEW_CTR, CVR = 0.5, 0.4
SETTINGS = {
    "logs": {
        name: {"path": f"{name}/dt={{day}}/*.csv", "marker": "_SUCCESS", "columns": {"time": "at", **roles}}
        for name, roles in {
            "impressions": {"impression_id": "id", "user": "who", "vertical": "section"},
            "clicks": {"click_id": "click", "impression_id": "id"},
            "conversions": {"click_id": "click"},
        }.items()
    },
    "tables": {"ads": {"path": "ads.csv", "key": "ad", "columns": {"campaign": "campaign", "bid": "bid"}}},
    "features": {"demand": ["campaign"], "supply": ["site"]},
    "training": {"method": "vanilla", "l2": [3], "min_positives": 30},
    "crosses": {"methods": []},
    "release": {"mlflow": False},
}


def events():
    """Each log's rows. Half of the installs come within the hour, and the rest within ten."""
    random, rows = np.random.default_rng(0), ROWS_A_DAY * len(DAYS)
    at = pd.Timestamp(DAYS[0]) + pd.to_timedelta(np.sort(random.integers(len(DAYS) * 86_400, size=rows)), "s")
    launched = (at >= pd.Timestamp(f"{TODAY} 09:00")) & (random.random(rows) < 0.25)
    ad, site = np.where(launched, NEW_AD, random.integers(NEW_AD, size=rows)), random.integers(4, size=rows)
    section = np.where(random.random(rows) < 0.4, "games", "news")
    shown = pd.DataFrame({"id": range(rows), "at": at, "who": range(rows), "section": section, "ad": ad, "site": site})
    pctr = np.where(launched, NEW_CTR, sigmoid(-2.6 + 0.15 * ad + 0.1 * site))
    clicked = shown[random.random(rows) < pctr]
    clicks = pd.DataFrame({"click": clicked["id"], "id": clicked["id"], "at": clicked["at"] + pd.Timedelta(seconds=5)})
    installed = clicks[random.random(len(clicks)) < CVR + 0.15 * (clicked["site"] - 1.5)]
    lags = random.integers(1, random.choice([3_600, 36_000], len(installed)))
    installs = pd.DataFrame({"click": installed["click"], "at": installed["at"] + pd.to_timedelta(lags, "s")})
    return {"impressions": shown, "clicks": clicks, "conversions": installs}


def deliver(folder, logs, day, hours=range(24)):
    for name, rows in logs.items():
        own = folder / name / f"dt={day}"
        own.mkdir(parents=True, exist_ok=True)
        rows[(rows["at"].dt.date == day) & rows["at"].dt.hour.isin(hours)].to_csv(own / f"{hours[0]}.csv", index=False)
        if 23 in hours:
            (own / "_SUCCESS").touch()


def write_ads(folder, count):
    (folder / "ads.csv").write_text("ad,campaign,bid\n" + "".join(f"{ad},c{ad},1\n" for ad in range(count)))


def configure(folder, **changes):
    (folder / "installcast.yaml").write_text(yaml.safe_dump(SETTINGS | changes))
    return Project.open(folder / "installcast.yaml")
