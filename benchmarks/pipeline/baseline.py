"""The script that an engineer would write with pandas and scikit-learn for the simulator's logs.

It does the joins and fits that installcast does, with the same sampling, pruning, split and penalties. It stores
nothing, checks nothing and makes no correction for late installs. Its solver is scikit-learn's fastest on such data.
It reads only the columns that it uses, and reads files and fits models on as many threads as installcast runs steps.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.pipeline.stopwatch import Stopwatch
from installcast.config.modelling import Training
from installcast.simulator.population import NO_ADVERTISING_ID
from installcast.training.two_step import TUNING_ROWS

PENALTIES = [300.0, 100.0, 30.0, 10.0]
DEFAULTS = Training(method="two_step")
THREADS = 2
_UNUSED = {"bucket", "production_pctr", "arrived_at", "creative_text", "landing_page_text", "segments", "spend"}


def run_baseline(config: Path) -> dict[str, Any]:
    features, watch = yaml.safe_load(config.read_text())["features"], Stopwatch()
    warnings.simplefilter("ignore", ConvergenceWarning)
    fields = [name for side in ("demand", "supply", "user", "context") for name in features[side]]
    with watch.stage("reading_and_joins"):
        rows = _labelled_impressions(config.parent)
    with watch.stage("tuning_and_training"):
        for name in features["numeric"]:
            rows[name] = pd.qcut(rows[name], DEFAULTS.bins, labels=False, duplicates="drop")
        codes = np.array([pd.factorize(rows[name], use_na_sentinel=False)[0] for name in fields], np.int32)
        user = rows["user_id"].where(rows["user_id"] != NO_ADVERTISING_ID, rows["impression_id"])
        fold = np.random.default_rng(0).integers(8, size=len(rows))[pd.factorize(user)[0]]
        clicked, converted = rows["clicked"].to_numpy(), rows["converted"].to_numpy()
        parts = {"global": np.ones(len(rows), bool)}
        parts |= {name: (rows["vertical"] == name).to_numpy() for name in sorted(rows["vertical"].unique())}
        with ThreadPoolExecutor(THREADS) as pool:  # liblinear fits on one core, without the GIL
            fits = {
                vertical: {
                    f"{task}_auc": pool.submit(_fit, codes, labels, fold, np.flatnonzero(chosen))
                    for task, labels, chosen in (("ctr", clicked, inside), ("cvr", converted, inside & clicked))
                }
                for vertical, inside in parts.items()
            }
    models = {vertical: {name: fit.result() for name, fit in each.items()} for vertical, each in fits.items()}
    return {"stages": watch.stages, "models": models}


def _read(folder: Path, pattern: str, key: str) -> pd.DataFrame:
    files = sorted(folder.glob(pattern))
    used = [name for name in pd.read_csv(files[0], nrows=0) if name not in _UNUSED]
    with ThreadPoolExecutor(THREADS) as pool:  # a file is unpacked on one core
        frames = list(pool.map(lambda file: pd.read_csv(file, engine="pyarrow", usecols=used), files))
    return pd.concat(frames, ignore_index=True).drop_duplicates(key)


def _labelled_impressions(folder: Path) -> pd.DataFrame:
    rows = _read(folder, "impressions/*", "impression_id")
    ads = _read(folder, "ads/*", "ad_id")
    rows = rows.merge(ads, on="ad_id", how="left")
    for table, key in (("placements.csv", "placement_id"), ("users.csv", "user_id")):
        rows = rows.merge(_read(folder, table, key), on=key, how="left")
    rows["hour_of_day"] = rows["served_at"].dt.hour

    clicks = _read(folder, "clicks/*", "click_id").merge(rows[["impression_id", "shown_at", "format"]])
    is_outcome = (clicks["format"] == "video") == (clicks["event"] == "completed_view")
    clicks = clicks[is_outcome & (clicks["time"] - clicks["shown_at"] <= pd.Timedelta(days=1))]
    installs = _read(folder, "conversions/*", "conversion_id").query("event == 'install'")
    installs = installs.merge(clicks, on="click_id", suffixes=("", "_of_click"))
    installs = installs[installs["time"] - installs["time_of_click"] <= pd.Timedelta(days=7)]
    for label, outcomes in (("clicked", clicks), ("converted", installs)):
        positives = outcomes[["impression_id"]].drop_duplicates().assign(**{label: 1})
        rows = rows.merge(positives, on="impression_id", how="left")
        rows[label] = rows[label].notna()
    return rows


def _fit(codes: NDArray[Any], labels: NDArray[Any], fold: NDArray[Any], chosen: NDArray[Any]) -> float:
    """Tune on a sample, fit the training users, and return the AUC of the gate users."""
    chosen = np.random.default_rng(0).permutation(chosen)
    matrix, labels, fold = _one_hot(codes[:, chosen], fold[chosen] < 6), labels[chosen], fold[chosen]
    sample = np.flatnonzero(fold < 7)[:TUNING_ROWS]
    learn, tune = sample[fold[sample] < 6], sample[fold[sample] == 6]
    learning, tuning = matrix[learn], matrix[tune]
    fits = {l2: _logistic(learning, labels[learn], l2) for l2 in PENALTIES}
    l2 = min(fits, key=lambda penalty: log_loss(labels[tune], fits[penalty].predict_proba(tuning)))
    train, gate = np.flatnonzero(fold < 6), np.flatnonzero(fold == 7)
    model = fits[l2] if len(train) == len(learn) else _logistic(matrix[train], labels[train], l2)
    return float(roc_auc_score(labels[gate], model.decision_function(matrix[gate])))


def _one_hot(codes: NDArray[Any], is_training: NDArray[np.bool_]) -> sparse.csr_matrix:
    columns, width = np.empty(codes.shape[::-1], np.int32), 0
    for field, values in enumerate(codes):
        kept = np.bincount(values[is_training], minlength=values.max() + 1) >= DEFAULTS.min_count
        columns[:, field] = (np.cumsum(kept) * kept)[values] + width
        width += int(kept.sum()) + 1
    starts = np.arange(len(columns) + 1) * len(codes)
    return sparse.csr_matrix((np.ones(columns.size), columns.ravel(), starts), (len(columns), width))


def _logistic(matrix: sparse.csr_matrix, labels: NDArray[Any], l2: float) -> LogisticRegression:
    """Four passes of dual coordinate descent, after which the held-out loss no longer moves."""
    model = LogisticRegression(C=1 / l2, solver="liblinear", dual=True, intercept_scaling=3, max_iter=4, random_state=0)
    return model.fit(matrix, labels)
