"""Load `installcast serve` on loopback while a champion is promoted and then rolled back.

Each connection sends its next request when the last is answered. The client shares the machine with the service, so
requests a second are a lower bound. `requests_per_cpu_second` is of the service's CPU time, in the first phase.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import argument_parser, report
from benchmarks.ranker.problem import TRAINED_ON, make_problem
from tests.serving.load_client import load, running_service
from tests.serving.storing import store_release


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--ads", type=int, default=1000, help="the catalogue's size")
    parser.add_argument("--rows", type=int, default=1_200_000, help="training rows, which decide the number of weights")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--connections", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=5, help="of each of the three phases")
    arguments = parser.parse_args()
    problem = make_problem(arguments.rows, crosses=60, requests=2000)
    with tempfile.TemporaryDirectory() as scratch:
        project = problem.project(Path(scratch, "project"), arguments.ads)
        newer = store_release(project, problem.models, "b", TRAINED_ON)
        with running_service(project, arguments.workers) as service:
            metrics = load(project, service, problem.requests, newer, arguments.connections, arguments.seconds)
    report(metrics | {name: getattr(arguments, name) for name in ("ads", "workers", "connections")}, arguments.json)
    sys.exit(bool(metrics["failed_requests"]))


if __name__ == "__main__":
    main()
