"""Time the ranker from the raw request to the priced top k, on one thread, with models trained on simulated traffic.

`ranker` is the default, which finds the ads near the top from rounded rows. `full` folds the crosses and scores
every ad in full, and `sequential` is the paper's method, with no cross in the first pass and N1 = 20%. A top-level
speed-up is the worst over the catalogue sizes, and each `p50_ratio_with_` is a cost at the smallest.
Times are the thread's CPU time, and ratios compare medians.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from benchmarks.harness import argument_parser, progress, report
from benchmarks.ranker.peers import Dense, Folded, VowpalWabbit, Winners
from benchmarks.ranker.problem import Problem, make_problem
from installcast import Ranker
from installcast.lake import Project
from installcast.schema.columns import stored_name
from installcast.serving import measure_n1, n1_params, routing

Contender = Callable[[Mapping[str, str]], Winners]

K, PAPERS_N1, RANK = 3, 0.2, 12
_TURNS, _WARM_UP = 40, 20


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--ads", type=int, nargs="+", default=[1000, 10_000], help="catalogue sizes")
    parser.add_argument("--rows", type=int, default=1_200_000, help="training rows, which decide the number of weights")
    parser.add_argument("--crosses", type=int, default=60, help="in each model")
    parser.add_argument("--requests", type=int, default=10_000, help="the most that a contender is timed on")
    parser.add_argument("--seconds", type=float, default=4, help="the most time for a contender at one size")
    arguments = parser.parse_args()
    problem = make_problem(arguments.rows, arguments.crosses, arguments.requests)
    report(measure(problem, arguments.ads, arguments.seconds), arguments.json)


def measure(problem: Problem, sizes: list[int], seconds: float) -> dict[str, Any]:
    with threadpool_limits(1):
        results = [_at_size(problem, ads, seconds) for ads in sizes]
    smallest = min(results, key=lambda result: result["ads"])
    return {
        **{name: min(result[name] for result in results) for name in smallest if "speedup" in name},
        "p50_ms": smallest["ranker"]["p50_ms"],
        "p99_ms": smallest["ranker"]["p99_ms"],
        "p50_ratio_with_factors": smallest["factors"]["p50_ratio"],
        "p50_ratio_with_score_log": smallest["score_log"]["p50_ratio"],
        "score_log_rows_lost": sum(result["score_log"]["rows_lost"] for result in results),
        "top_k_agreement": min(result["ranker"]["top_k_agreement"] for result in results),
        "sequential_top_k_agreement": min(result["sequential"]["top_k_agreement"] for result in results),
        "paper": {"n1_share": PAPERS_N1, "top_k_agreement": 1.0},
        "notes": f"The times are those of `ranker` at {smallest['ads']:,} ads. The peers check no request, and answer"
        " with ids and prices alone. The data is simulated.",
        "k": K,
        "weights": {task: sum(len(term.weights) for term in model.terms) for task, model in problem.models.items()},
        "crosses": {task: sum(bool(term.cross) for term in model.terms) for task, model in problem.models.items()},
        "sizes": results,
    }


def _at_size(problem: Problem, ads: int, seconds: float) -> dict[str, Any]:
    progress(f"timing {ads:,} ads")
    catalogue, requests = problem.catalogue[:ads], problem.requests
    with tempfile.TemporaryDirectory() as scratch:
        project = problem.project(Path(scratch, "ranker"), ads)
        sequential = problem.project(Path(scratch, "sequential"), ads, PAPERS_N1, folded_crosses=0)
        contenders = {"ranker": _ours(Ranker(project)), "sequential": _ours(Ranker(sequential))}
        with mock.patch.object(routing, "ROUNDED_BYTES", 0):
            contenders["full"] = _ours(Ranker(project))
        with_factors = Ranker(problem.with_factors(RANK).project(Path(scratch, "factors"), ads))
        factors = {"rank": RANK} | _cost(_ours(Ranker(project)), _ours(with_factors), requests, seconds)
        logging = problem.project(Path(scratch, "logging"), ads, score_log=True)
        score_log = _cost_of_score_log(Ranker(project), logging, requests, seconds)
    in_numpy = {
        "numpy_folded": Folded(problem.models, catalogue, K),
        "numpy_dense": Dense(problem.models, catalogue, K),
    }
    peers = in_numpy | {"vowpal_wabbit": VowpalWabbit(problem.models, catalogue, K)}
    times, answers = _race(contenders | peers, requests, seconds)
    exact = [answers["full"].get(number) or contenders["full"](request) for number, request in enumerate(requests)]
    metrics: dict[str, Any] = {
        name: {
            "requests": len(own),
            "p50_ms": 1000 * np.median(own),
            "p99_ms": 1000 * np.quantile(own, 0.99),
            "top_k_agreement": None if name == "vowpal_wabbit" else _agreement(answers[name], exact),
        }
        for name, own in times.items()
    }
    median = {name: own["p50_ms"] for name, own in metrics.items()}
    best_peer = min(peers, key=median.__getitem__)
    return {
        "ads": len(catalogue),
        "best_peer": best_peer,
        "speedup_vs_best_peer": median[best_peer] / median["ranker"],
        "speedup_vs_numpy_folded": median["numpy_folded"] / median["ranker"],
        "speedup_vs_full": median["full"] / median["ranker"],
        "sequential_speedup_vs_best_peer": median[best_peer] / median["sequential"],
        **metrics,
        "peers_megabytes": {name: peer.megabytes for name, peer in in_numpy.items()},
        "factors": factors,
        "score_log": score_log,
        "n1": measure_n1(problem.models, _rows(problem, catalogue), n1_params(sequential.settings)).model_dump(),
    }


def _ours(ranker: Ranker, **options: Any) -> Contender:
    return lambda request: [(ad.id, ad.price) for ad in ranker.rank({"features": request, "k": K, **options}).ads]


def _cost(without: Contender, added: Contender, requests: list[dict[str, str]], seconds: float) -> dict[str, Any]:
    times, _ = _race({"without": without, "with": added}, requests, seconds)
    before, after = (1000 * np.median(each) for each in times.values())
    return {"p50_ms_without": before, "p50_ms": after, "p50_ratio": after / before}


def _cost_of_score_log(
    plain: Ranker, project: Project, requests: list[dict[str, str]], seconds: float
) -> dict[str, Any]:
    ranker, served = Ranker(project), count()
    unlogged, logged = _ours(plain, request_id="r"), _ours(ranker, request_id="r")
    cost = _cost(_counted(unlogged, count()), _counted(logged, served), requests, seconds)
    ranker.close()
    return cost | {"rows_lost": K * next(served) - pq.read_table(project.folder / "score_log").num_rows}


def _counted(contender: Contender, calls: Iterator[int]) -> Contender:
    return lambda request: (next(calls), contender(request))[1]


def _race(
    contenders: Mapping[str, Contender], requests: list[dict[str, str]], seconds: float
) -> tuple[dict[str, list[float]], dict[str, dict[int, Winners]]]:
    """In short turns, so that a slow spell of the machine falls on all alike. No request is timed twice."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    answers: dict[str, dict[int, Winners]] = {name: {} for name in contenders}
    for first in range(_TURNS):
        for name, contender in contenders.items():
            deadline = time.thread_time() + seconds / _TURNS
            for place, number in enumerate(range(first, len(requests), _TURNS)):
                started = time.thread_time()
                answers[name][number] = contender(requests[number])
                ended = time.thread_time()
                # A turn's first requests refill the processor's caches, unless they are all that it has time for.
                if place >= _WARM_UP or ended > deadline:
                    times[name].append(ended - started)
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
