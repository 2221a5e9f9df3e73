"""What do recency weights gain? The refit's next-day log loss with the tuned half-life, against the flat window's.

On simulated markets the loss is what the true probabilities expect. The real Journey log is also given to LightGBM.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import yaml

from benchmarks.accuracy.datasets import DATA, DATA_SETS, last_days
from benchmarks.accuracy.tuning import refit, tune
from benchmarks.drift.market import Market, Trial
from benchmarks.harness import mean_interval, progress
from installcast.config.loading import overridden
from installcast.datasets import examples_step, load_examples, training_day
from installcast.lake import Project
from installcast.metrics import log_loss
from installcast.model import Model, load_bundle
from installcast.model.candidate import CANDIDATES
from installcast.schema.days import shift
from installcast.schema.roles import GLOBAL, Task
from installcast.tasks.run import prepare, read_files
from installcast.tasks.train import ensure_candidate
from installcast.training import refit_model
from installcast.training.candidate import inputs_of
from installcast.training.refit import examples_of

DAYS, LAST_TRAINED = 30, 27
_STEADY_DAYS = 10
_JOURNEY_DAYS, _TUNING_SECONDS = 3, 20


def measure(trial: Trial) -> dict[str, Any]:
    drifting = [_gains(trial.market(seed, DAYS).prepared(), LAST_TRAINED) for seed in trial.seeds]
    steady = [
        _gains(trial.market(seed, _STEADY_DAYS, drift=False).prepared(), _STEADY_DAYS - 2) for seed in trial.seeds
    ]
    gain = mean_interval([each["ctr"]["gain"] for each in drifting])
    return {
        "recency_gain": gain["mean"],
        "recency_gain_interval": [gain["low"], gain["high"]],
        "recency_gain_cvr": mean_interval([each["cvr"]["gain"] for each in drifting]),
        "worst_recency_gain_without_drift": min(task["gain"] for each in steady for task in each.values()),
        "recency": {"data": "simulated", "drifting": drifting, "steady": steady},
        "recency_on_journey": on_journey(trial) if (DATA / "journey_offers.csv.gz").exists() else None,
    }


def daily(project: Project) -> Project:
    """Under a recipe of its own, so that scoring a later day stores none of its examples."""
    return replace(project, recipe="daily")


def expected_loss(market: Market, task: Task, day: int, *models: Model) -> list[float]:
    rows, truth = market.served("ctr", day)
    weights = truth["pctr"].to_numpy().astype(float) if task == "cvr" else None  # a CVR is only seen after a click
    return [log_loss(truth[f"p{task}"].to_numpy().astype(float), model.predict(rows), weights) for model in models]


def _gains(market: Market, day: int) -> dict[Task, dict[str, Any]]:
    """The gain is a share of the flat window's log loss."""
    gains = {}
    for task, half_life, models in _refits(daily(market.project), market.scenario.date(day)):
        tuned, flat = expected_loss(market, task, day + 1, *models)
        gains[task] = {"half_life_days": half_life, "log_loss": tuned, "flat_log_loss": flat, "gain": 1 - tuned / flat}
    progress("%s: %s", market.folder.name, gains)
    return gains


def _refits(project: Project, day: date) -> Iterator[tuple[Task, float | None, tuple[Model, Model]]]:
    """Each task's half-life, and its refit with that and with none."""
    candidate = ensure_candidate(project, GLOBAL, day)
    params, trained = CANDIDATES.params(candidate), CANDIDATES.result(candidate)
    for task, model in load_bundle(project.lake, trained.bundle).models.items():
        stored, penalties = examples_of(project.lake, candidate, task), trained.tasks[task].joint
        given = (load_examples(project.lake, stored), inputs_of(params, stored), (), params.training)
        flat = refit_model(*given, penalties.model_copy(update={"half_life_days": None}), model)
        yield (
            task,
            penalties.half_life_days,
            (refit_model(*given, penalties, model) if penalties.half_life_days else flat, flat),
        )


def on_journey(trial: Trial) -> dict[str, Any]:
    """Each of the last days is scored by models of the days before it. LightGBM is tuned once, and refitted daily."""
    from benchmarks.accuracy.trees import LIGHTGBM

    data, folder = replace(DATA_SETS["journey"], splitter=last_days("time", days=1, step=1)), trial.folder / "journey"
    folder.mkdir(parents=True, exist_ok=True)
    logs = {"impressions": data.log | {"path": str(DATA / data.log["path"])}}
    # The window holds all earlier days, as LightGBM's does.
    settings = data.settings | {"logs": logs, "training": {"window_days": 35}}
    (folder / "installcast.yaml").write_text(yaml.safe_dump(settings))
    project = Project.open(folder / "installcast.yaml")
    read_files(project)
    prepare(project)
    one_day = replace(project, settings=overridden(project.settings, {"training": {"window_days": 1}}))
    chosen, days = tune(LIGHTGBM, data.split(_JOURNEY_DAYS - 1), _TUNING_SECONDS, folder / "lightgbm.json"), []
    for back in reversed(range(_JOURNEY_DAYS)):
        day, split = shift(training_day(project), -back), data.split(back)
        served = load_examples(project.lake, project.lake.ensure(examples_step(one_day, "ctr", day)))
        assert len(served) == len(split.test)
        ((_, half_life, models),) = _refits(daily(project), shift(day, -1))
        tuned, flat = (log_loss(served.labels, model.predict(served.rows)) for model in models)
        trees = refit(LIGHTGBM, split, chosen).scores(split, split.for_peers()[2])["log_loss"]
        days.append({"day": str(day), "half_life_days": half_life, "tuned": tuned, "flat": flat, "lightgbm": trees})
        progress("journey: %s", days[-1])
    means = {name: float(np.mean([each[name] for each in days])) for name in ("tuned", "flat", "lightgbm")}
    return {"recency_gain": 1 - means["tuned"] / means["flat"], "log_loss": means, "days": days}
