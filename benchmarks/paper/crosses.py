"""Cross discovery against the simulator's planted crosses, and the paper's Tables 2, 3 and 4.

AUCs are those of the next day's gate users, averaged over all outcomes that the true probabilities could give.
For `gap_closed` a vertical's LR corrects the global one, as by default. In the tables it stands alone, as in the paper.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

from joblib import Parallel, cpu_count, delayed

from benchmarks.harness import mean_interval
from benchmarks.paper.baselines import baseline_scores
from benchmarks.paper.drawn import ALL_VERTICALS, INPUTS, Drawn, Found, marketplace, planted, recall_and_precision
from benchmarks.paper.transfer import transfer_aucs
from installcast.config.crosses import Crosses, Method
from installcast.config.modelling import Training
from installcast.crosses.discovery import Search
from installcast.crosses.search_data import Proposals
from installcast.model import Cross, Model
from installcast.schema.roles import GLOBAL, Task
from installcast.training import train_model

METHODS: tuple[Method, ...] = get_args(Method)
# A tenth of impressions are clicked, so CVR's examples come from more traffic: 280,000 impressions, 115,000 clicks.
IMPRESSIONS_PER_DAY: dict[Task, int] = {"ctr": 20_000, "cvr": 80_000}
_NEXT_DAY_REQUESTS: dict[Task, int] = {"ctr": 300_000, "cvr": 1_000_000}
_POOLS: dict[str, tuple[Method, ...]] = {
    "pool": tuple(Crosses().methods),
    "all_methods": METHODS,
    "gbdt_and_mlp": ("gbdt", "mlp"),
    **{m: (m,) for m in METHODS},
}
_SIMULATED_VERTICALS = ALL_VERTICALS[1:]
# AUC lifts in percent. The paper's verticals are its own, so only the global rows correspond to ours.
PAPER = {
    "table_2": {
        "ctr": {"global": 1.12, "verticals": [2.02, 1.63, 2.78, 0.82, 3.82]},
        "cvr": {"global": 1.43, "verticals": [2.16, 0.89, 0.71, 2.26, 0.62]},
    },
    "table_3": {"transfer": [0.97, 1.23, 0.77, 2.45, 0.44], "transfer_and_lr": [1.10, 1.31, 0.88, 2.53, 0.44]},
    "table_4": {
        "ctr": {"global": 0.89, "verticals": [0.52, 2.54, 1.73, 0.93, 1.59]},
        "cvr": {"global": 1.73, "verticals": [-0.27, 1.33, 1.74, 2.80, 1.10]},
    },
}


@dataclass(frozen=True)
class _Run:
    found: dict[str, set[Found]]  # for each of _POOLS, each method's proposals, and `planted`
    found_in_nothing: int
    aucs: dict[Task, dict[str, dict[str, float]]]  # by task, vertical and model

    def __add__(self, other: "_Run") -> "_Run":
        found = {name: crosses | other.found[name] for name, crosses in self.found.items()}
        return _Run(found, self.found_in_nothing + other.found_in_nothing, self.aucs | other.aucs)


def measure(seeds: Sequence[int], scale: float, _folder: Path) -> dict[str, Any]:
    runs = _run_all(seeds, scale)

    def over_seeds(metric: Callable[..., float], *arguments: Any) -> dict[str, float]:
        return mean_interval([metric(run, *arguments) for run in runs])

    def lifts(task: Task, model: str, base: str, verticals: Sequence[str] = ALL_VERTICALS) -> dict[str, Any]:
        return {vertical: over_seeds(_lift, task, vertical, model, base) for vertical in verticals}

    headline = {
        f"planted_{metric}{'' if pool == 'pool' else f'_{pool}'}": over_seeds(_recovery, pool, metric)
        for pool in _POOLS
        for metric in ("recall", "precision")
    }
    headline |= {
        "crosses_with_nothing_planted": mean_interval([run.found_in_nothing for run in runs]),
        "gap_closed": over_seeds(_gap_closed, "pool", ALL_VERTICALS),
        "gap_closed_global": over_seeds(_gap_closed, "pool", [GLOBAL]),
        "gap_closed_global_lightgbm": over_seeds(_gap_closed, "lightgbm", [GLOBAL]),
        "gap_closed_global_mlp": over_seeds(_gap_closed, "mlp", [GLOBAL]),
    }
    tasks, kinds = list(IMPRESSIONS_PER_DAY), ("plain", "pure", "high_arity")
    ours = {
        "table_2": {task: lifts(task, "gbdt", "gbdt_vanilla") for task in tasks},
        "table_3": {
            model: lifts("cvr", model, "gbdt", _SIMULATED_VERTICALS)
            for model in ("vertical_only", "transfer", "transfer_and_lr")
        },
        "table_4": {task: lifts(task, "gbdt_and_mlp", "gbdt") for task in tasks},
    }
    details = {
        "data": "simulated",
        **headline,
        "recall_by_kind": {
            pool: {kind: over_seeds(_recovery, pool, "recall", kind) for kind in kinds} for pool in _POOLS
        },
        "recall_before_vetting": {method: over_seeds(_recovery, f"{method}_unvetted", "recall") for method in METHODS},
        "missed": [sorted(run.found["planted"] - run.found["pool"]) for run in runs],
        "not_planted": [sorted(run.found["pool"] - run.found["planted"]) for run in runs],
        "global_auc": {
            task: {model: mean_interval([run.aucs[task][GLOBAL][model] for run in runs]) for model in models[GLOBAL]}
            for task, models in runs[0].aucs.items()
        },
        **{table: {"auc_lift_percent": metrics, "paper": PAPER[table]} for table, metrics in ours.items()},
    }
    return {name: interval["mean"] for name, interval in headline.items()} | {"crosses": details}


def _run_all(seeds: Sequence[int], scale: float) -> list[_Run]:
    """Each seed's tasks, merged. These fits are too small to share among threads, so each core takes whole tasks."""
    jobs = [(seed, scale, task) for seed in seeds for task in IMPRESSIONS_PER_DAY]
    runs = Parallel(n_jobs=min(cpu_count(), len(jobs)), verbose=10)(delayed(_run)(*job) for job in jobs)
    return [ctr + cvr for ctr, cvr in zip(runs[::2], runs[1::2], strict=True)]


def _run(seed: int, scale: float, task: Task) -> _Run:
    _, search, proposals = _propose(seed, scale, task, with_crosses=False)
    found_in_nothing = len(search.entries(proposals))
    drawn, search, proposals = _propose(seed, scale, task, with_crosses=True)
    found = {"planted": {cross for cross in planted() if cross[0] == task}}
    for pool, methods in _POOLS.items():
        entries = search.entries({method: proposals[method] for method in methods})
        found[pool] = {(task, entry.vertical, entry.fields) for entry in entries}
    for method, lists in proposals.items():
        found[f"{method}_unvetted"] = {(task, vertical, pair) for vertical, pairs in lists.items() for pair in pairs}
    return _Run(found, found_in_nothing, {task: _aucs(search, drawn, found)})


def _propose(seed: int, scale: float, task: Task, with_crosses: bool) -> tuple[Drawn, Search, dict[Method, Proposals]]:
    per_day = round(IMPRESSIONS_PER_DAY[task] * scale)
    later = _NEXT_DAY_REQUESTS[task] if with_crosses else per_day
    drawn = Drawn.of(marketplace(seed, per_day, with_crosses), task, per_day, later)
    search = Search.prepare(task, drawn.examples, INPUTS, ALL_VERTICALS, Training(method="two_step"), Crosses())
    return drawn, search, {method: search.propose(method) for method in METHODS}


def _aucs(search: Search, drawn: Drawn, found: dict[str, set[Found]]) -> dict[str, dict[str, float]]:
    def crosses(pool: str, vertical: str) -> tuple[Cross, ...]:
        return tuple(sorted(pair for *model, pair in found[pool] if model == [search.task, vertical]))

    @cache
    def alone(vertical: str, pairs: tuple[Cross, ...], method: Literal["two_step", "vanilla"]) -> Model:
        return train_model(parts[vertical].examples, INPUTS, pairs, Training(method=method)).model

    @cache
    def served(vertical: str, pairs: tuple[Cross, ...], global_pairs: tuple[Cross, ...]) -> Model:
        shared = alone(GLOBAL, global_pairs, "two_step")
        return (
            shared
            if vertical == GLOBAL
            else train_model(parts[vertical].examples, INPUTS, pairs, Training(method="two_step"), shared).model
        )

    parts, aucs = {vertical: drawn.within(vertical) for vertical in ALL_VERTICALS}, {}
    for vertical, part in parts.items():
        models = {
            "plain": served(vertical, (), ()),
            **{pool: served(vertical, crosses(pool, vertical), crosses(pool, GLOBAL)) for pool in ("planted", "pool")},
            **{pool: alone(vertical, crosses(pool, vertical), "two_step") for pool in ("gbdt", "gbdt_and_mlp")},
            "gbdt_vanilla": alone(vertical, crosses("gbdt", vertical), "vanilla"),
        }
        aucs[vertical] = {name: part.auc(model.predict(part.next_day.rows)) for name, model in models.items()}
    scores = baseline_scores(search, drawn.examples, served(GLOBAL, (), ()), drawn.next_day.rows)
    scores["true_probabilities"] = drawn.next_day.probabilities
    aucs[GLOBAL] |= {name: drawn.auc(each) for name, each in scores.items()}
    if search.task == "cvr":
        by_trees = {vertical: crosses("gbdt", vertical) for vertical in ALL_VERTICALS}
        for vertical, metrics in transfer_aucs(search, drawn, by_trees).items():
            aucs[vertical] |= metrics
    return aucs


def _recovery(run: _Run, pool: str, metric: str, kind: str | None = None) -> float:
    return recall_and_precision(run.found[pool], planted(kind))[metric]


def _gap_closed(run: _Run, model: str, verticals: Sequence[str]) -> float:
    """The model's AUC gain over the plain LR, as a share of the planted crosses' gain, each summed over the models."""
    aucs = [by_vertical[vertical] for by_vertical in run.aucs.values() for vertical in verticals]
    return sum(each[model] - each["plain"] for each in aucs) / sum(each["planted"] - each["plain"] for each in aucs)


def _lift(run: _Run, task: Task, vertical: str, model: str, base: str) -> float:
    return 100 * (run.aucs[task][vertical][model] / run.aucs[task][vertical][base] - 1)
