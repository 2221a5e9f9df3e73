"""Time the ranker from the raw request to the priced top k, on one thread, with models trained on simulated traffic.

`ranker` is the default: all crosses folded into the first pass, and so exact. `sequential` is the paper's method, with
no cross in the first pass and N1 = 20%, and `full` is that same kernel at N1 = N. `p50_ratio_with_factors` is the
cost of adding factors to the ranker's models. A top-level speed-up is the worst over the catalogue sizes, and ratios
compare medians.
"""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.harness import argument_parser, progress, report
from benchmarks.ranker.peers import Vanilla, VowpalWabbit
from benchmarks.ranker.problem import Problem, make_problem
from installcast import Ranker
from installcast.lake import Project
from installcast.schema.columns import stored_name
from installcast.serving import measure_n1, n1_params

Winners = list[tuple[Any, float]]
Contender = Callable[[Mapping[str, str]], Winners]

K, PAPERS_N1, SOME_CROSSES, RANK = 3, 0.2, 10, 12
_PEERS = ("numpy_scipy", "vowpal_wabbit")
_ROUNDS, _WARM_UP = 4, 5
_SHORT_ROUNDS = 40  # for two contenders whose times are close


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--ads", type=int, nargs="+", default=[1000, 10_000], help="catalogue sizes")
    parser.add_argument("--rows", type=int, default=1_200_000, help="training rows, which decide the number of weights")
    parser.add_argument("--crosses", type=int, default=60, help="in each model")
    parser.add_argument("--requests", type=int, default=2000, help="the most that a contender is timed on")
    parser.add_argument("--seconds", type=float, default=4, help="the most time for a contender at one size")
    arguments = parser.parse_args()
    problem = make_problem(arguments.rows, arguments.crosses, arguments.requests)
    report(measure(problem, arguments.ads, arguments.seconds), arguments.json)


def measure(problem: Problem, sizes: list[int], seconds: float) -> dict[str, Any]:
    results = [_at_size(problem, ads, seconds) for ads in sizes]
    ratios = ("speedup_vs_full", "speedup_vs_best_peer", "sequential_speedup_vs_best_peer", "folding_speedup_vs_full")
    smallest = min(results, key=lambda result: result["ads"])
    return {
        **{name: min(result[name] for result in results) for name in ratios},
        "p50_ms": smallest["ranker"]["p50_ms"],
        "p99_ms": smallest["ranker"]["p99_ms"],
        "p50_ratio_with_factors": smallest["factors"]["p50_ratio"],
        "top_k_agreement": min(result["ranker"]["top_k_agreement"] for result in results),
        "sequential_top_k_agreement": min(result["sequential"]["top_k_agreement"] for result in results),
        "paper": {"n1_share": PAPERS_N1, "top_k_agreement": 1.0},
        "notes": "speedup_vs_full is `sequential` against `full`; speedup_vs_best_peer, top_k_agreement and the times"
        f" are those of `ranker`, the times at {smallest['ads']:,} ads. The data is simulated.",
        "k": K,
        "weights": {task: sum(len(term.weights) for term in model.terms) for task, model in problem.models.items()},
        "crosses": {task: sum(bool(term.cross) for term in model.terms) for task, model in problem.models.items()},
        "sizes": results,
    }


def _at_size(problem: Problem, ads: int, seconds: float) -> dict[str, Any]:
    progress(f"timing {ads:,} ads")
    catalogue = problem.catalogue[:ads]
    with tempfile.TemporaryDirectory() as scratch:
        projects = {
            "full": problem.project(Path(scratch, "full"), ads, 0),
            "sequential": problem.project(Path(scratch, "sequential"), ads, 0, PAPERS_N1),
            "partly_folded": problem.project(Path(scratch, "partly"), ads, SOME_CROSSES, PAPERS_N1),
            "ranker": problem.project(Path(scratch, "ranker"), ads),
        }
        contenders = {name: _ours(project) for name, project in projects.items()}
        with_factors = _ours(problem.with_factors(RANK).project(Path(scratch, "factors"), ads))
    factors = _cost_of_factors(contenders["ranker"], with_factors, problem.requests, seconds)
    contenders["numpy_scipy"] = Vanilla(problem.models, catalogue, K)
    contenders["vowpal_wabbit"] = VowpalWabbit(problem.models, catalogue, K)
    times, answers = _race(contenders, problem.requests, seconds)
    timed = answers["full"]
    exact = [timed.get(number) or contenders["full"](request) for number, request in enumerate(problem.requests)]
    metrics: dict[str, Any] = {
        name: {
            "requests": len(times[name]),
            "p50_ms": 1000 * np.median(times[name]),
            "p99_ms": 1000 * np.quantile(times[name], 0.99),
            "top_k_agreement": None if name == "vowpal_wabbit" else _agreement(answers[name], exact),
        }
        for name in contenders
    }
    median = {name: metrics[name]["p50_ms"] for name in contenders}
    best_peer = min(_PEERS, key=median.__getitem__)
    return {
        "ads": len(catalogue),
        "speedup_vs_full": median["full"] / median["sequential"],
        "folding_speedup_vs_full": median["full"] / median["ranker"],
        "best_peer": best_peer,
        "speedup_vs_best_peer": median[best_peer] / median["ranker"],
        "sequential_speedup_vs_best_peer": median[best_peer] / median["sequential"],
        **metrics,
        "factors": factors,
        "n1": measure_n1(
            problem.models, _rows(problem, catalogue), n1_params(projects["partly_folded"].settings)
        ).model_dump(),
    }


def _ours(project: Project) -> Contender:
    ranker = Ranker(project)
    return lambda request: [(ad.id, ad.price) for ad in ranker.rank({"features": request, "k": K}).ads]


def _cost_of_factors(
    without: Contender, with_factors: Contender, requests: list[dict[str, str]], seconds: float
) -> dict[str, Any]:
    times, _ = _race({"without": without, "with": with_factors}, requests, seconds, _SHORT_ROUNDS)
    before, after = (1000 * np.median(each) for each in times.values())
    return {"rank": RANK, "p50_ms_without": before, "p50_ms": after, "p50_ratio": after / before}


def _race(
    contenders: Mapping[str, Contender], requests: list[dict[str, str]], seconds: float, rounds: int = _ROUNDS
) -> tuple[dict[str, list[float]], dict[str, dict[int, Winners]]]:
    """In rounds, so that a busy spell of the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    answers: dict[str, dict[int, Winners]] = {name: {} for name in contenders}
    for first in range(rounds):
        for name, contender in contenders.items():
            for request in requests[-_WARM_UP:]:
                contender(request)
            deadline = time.perf_counter() + seconds / rounds
            for number in range(first, len(requests), rounds):
                started = time.perf_counter()
                answers[name][number] = contender(requests[number])
                times[name].append((ended := time.perf_counter()) - started)
                if ended > deadline:
                    break
    return times, answers


def _agreement(answers: Mapping[int, Winners], exact: list[Winners]) -> float:
    """The share of requests with the same winners, in order, at the same prices."""

    def same(given: Winners, wanted: Winners) -> bool:
        (ids, prices), (wanted_ids, wanted_prices) = zip(*given, strict=True), zip(*wanted, strict=True)
        return ids == wanted_ids and np.allclose(prices, wanted_prices, rtol=1e-5)

    return float(np.mean([same(winners, exact[number]) for number, winners in answers.items()]))


def _rows(problem: Problem, catalogue: pa.Table) -> pa.Table:
    """Example rows in which every ad and every request occurs."""
    requests = pa.Table.from_pylist(problem.requests)
    numbers = np.arange(max(len(catalogue), len(requests)))
    rows = catalogue.take(numbers % len(catalogue))
    for name in requests.column_names:
        rows = rows.append_column(stored_name(name), requests[name].take(numbers % len(requests)))
    return rows


if __name__ == "__main__":
    main()
