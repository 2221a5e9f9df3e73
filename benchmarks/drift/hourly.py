"""What do hourly updates gain on the day after the champion's last?

After each update, the rows served from then until the next are scored as `predict` scores them. The gain is the share
of the gap in log loss between the morning's model and the truth that this closes. Losses are expected ones, under the
true probabilities, and add up the impressions' loss on clicks and the clicks' loss on installs. The ceiling is the gain
from the best correction of each ad, found from the true probabilities of the whole day.
"""

import shutil
import tempfile
from collections import Counter
from dataclasses import asdict, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit, logit

from benchmarks.accuracy.datasets import DATA, DATA_SETS, DataSet
from benchmarks.drift.market import Market, Trial
from benchmarks.harness import mean_interval, progress
from installcast.lake import Lake, Project
from installcast.lake.storage import Storage
from installcast.metrics import ratio_interval, row_losses
from installcast.schema.errors import NotReadyError
from installcast.simulator import read_truth
from installcast.tasks.predict import score_file
from installcast.tasks.run import run
from installcast.tasks.update import update

TRAINING_DAYS = 7
TRAFFIC = 5  # times that of the other parts, at which a new campaign has a handful of clicks in its whole first day
HOURS_APART = 2  # half the cost of updating each hour, and a little less gain
REAL_LOGS = ("journey", "talkingdata")
_NEWTON_STEPS = 10


def measure(trial: Trial) -> dict[str, Any]:
    busy = replace(trial, impressions=TRAFFIC * trial.impressions)
    seeds = [simulated(busy.market(seed, TRAINING_DAYS + 1, name="hourly")) for seed in trial.seeds]
    figures = {name: mean_interval([each[name] for each in seeds]) for name in seeds[0]}
    real = {name: real_log(DATA_SETS[name], trial.folder / f"hourly-{name}") for name in REAL_LOGS if DATA.is_dir()}
    return {
        **{name: figures[name]["mean"] for name in ("new_campaign_gain", "new_campaign_ceiling", "other_traffic_gain")},
        "hourly": {"impressions_per_day": busy.impressions, **figures, "seeds": seeds, **real},
    }


def simulated(market: Market) -> dict[str, float]:
    # One week cannot tell a weekday's effect from the drift, and would leave the champion biased on all traffic.
    context = [name for name in market.project.settings.features.context if name != "day_of_week"]
    project = market.changed(features={"context": context}, release={"mlflow": False}).project
    today = market.scenario.date(TRAINING_DAYS)
    rows = pd.read_parquet(market.folder / "impressions" / f"{today}.parquet").drop_duplicates("impression_id")
    rows = rows[rows["served_at"].dt.date == today].reset_index(drop=True)
    morning, updated, outcomes = replay(project, today, rows, rows["served_at"].dt.hour)

    truth = read_truth(market.folder).to_pandas().set_index("impression_id").loc[rows["impression_id"]].reset_index()
    new = truth["campaign_started_at"].dt.date == today
    best = pd.DataFrame({f"p{task}": _best_by_ad(task, truth, morning, rows["ad_id"]) for task in ("ctr", "cvr")})
    figures = {"new_campaign_share": new.mean(), "share_passed": outcomes["passed"] / outcomes.total()}
    for traffic, own in (("new_campaign", new), ("other_traffic", ~new)):
        before = _gaps(truth[own], morning[own])
        for name, scores in (("gain", updated), ("ceiling", best)):
            after = _gaps(truth[own], scores[own])
            figures[f"{traffic}_{name}"] = 1 - sum(after.values()) / sum(before.values())
            figures |= {f"{traffic}_{name}_{task}": 1 - after[task] / before[task] for task in before}
    progress("%s", figures)
    return figures


def real_log(data: DataSet, folder: Path) -> dict[str, Any]:
    """The last day's log loss with updates over that without, with a 95% interval by user."""
    columns, (name,) = data.log["columns"], data.settings["logs"]
    logs = {name: data.log | {"path": str(DATA / Path(data.log["path"]).name)}}
    lean = {"logs": logs, "workspace": "workspace", "crosses": {"methods": []}, "release": {"mlflow": False}}
    folder.mkdir(exist_ok=True)
    (folder / "installcast.yaml").write_text(yaml.safe_dump(data.settings | lean))
    times = pd.to_datetime(data.rows[columns["time"]])
    rows = data.rows[times.dt.date == (today := times.max().date())]
    *scores, outcomes = replay(Project.open(folder / "installcast.yaml"), today, rows, times[rows.index].dt.hour)
    labels = rows[data.label].to_numpy(np.float64)
    before, after = (row_losses(labels, each.iloc[:, 0].to_numpy()) for each in scores)
    ratio = ratio_interval(after, before, rows[columns["user"]].to_numpy())
    return {"rows": len(rows), "positives": labels.sum(), "log_loss_ratio": asdict(ratio), "updates": dict(outcomes)}


def replay(
    project: Project, day: date, rows: pd.DataFrame, hours: pd.Series
) -> tuple[pd.DataFrame, pd.DataFrame, Counter[str]]:
    """The day's scores without updates and with them, and the gates' outcomes.

    Both know the day's catalogue, so the gain is that of the corrections alone.
    """
    assert run(project, day - timedelta(days=1))["served"], "no model passed the gates"
    outcomes, parts = Counter[str](), []
    with tempfile.TemporaryDirectory() as scratch:
        # In a copy, or a second replay would be served the last update of the first.
        project = replace(project, lake=Lake(Storage(shutil.copytree(project.folder, Path(scratch, "workspace")))))

        def scored(served: pd.DataFrame) -> pd.DataFrame:
            served.to_parquet(Path(scratch, "rows.parquet"), index=False)
            return pd.DataFrame(score_file(project, Path(scratch, "rows.parquet")), index=served.index)

        morning = scored(rows)
        for hour, served in rows.groupby(hours // HOURS_APART * HOURS_APART):
            try:
                outcomes.update(each["outcome"] for each in update(project, f"{day}T{hour:02d}")["results"])
            except NotReadyError as error:
                progress("%s", error)
            parts.append(scored(served))
    return morning, pd.concat(parts).loc[rows.index], outcomes


def _weights(task: str, truth: pd.DataFrame) -> pd.Series | int:
    return truth["pctr"] if task == "cvr" else 1


def _gaps(truth: pd.DataFrame, scores: pd.DataFrame) -> dict[str, float]:
    """By task, the expected log loss beyond the truth's own."""
    gaps = {}
    for task in ("ctr", "cvr"):
        true, given = truth[f"p{task}"].to_numpy(), scores[f"p{task}"].to_numpy()
        gaps[task] = float((_weights(task, truth) * (row_losses(true, given) - row_losses(true, true))).sum())
    return gaps


def _best_by_ad(task: str, truth: pd.DataFrame, morning: pd.DataFrame, ads: pd.Series) -> np.ndarray:
    codes, margins, weights = pd.factorize(ads)[0], logit(morning[f"p{task}"].to_numpy()), _weights(task, truth)
    for _ in range(_NEWTON_STEPS):
        scores = expit(margins)
        slopes = np.bincount(codes, weights * (truth[f"p{task}"] - scores))
        margins = margins + np.clip(slopes / np.bincount(codes, weights * scores * (1 - scores)), -1, 1)[codes]
    return expit(margins)
