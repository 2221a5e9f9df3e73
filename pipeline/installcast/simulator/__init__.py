"""A seeded ad marketplace with known truth, for the demo, the tests and the benchmarks."""

from installcast.simulator.ad_server import Served, serve_by_budget
from installcast.simulator.interactions import planted_crosses
from installcast.simulator.logs import read_truth, write_logs
from installcast.simulator.marketplace import Marketplace, Outcomes
from installcast.simulator.requests import Requests
from installcast.simulator.scenario import Scenario
from installcast.simulator.supply import VERTICALS
from installcast.simulator.vendor_files import VendorFeed

__all__ = [
    "VERTICALS",
    "Marketplace",
    "Outcomes",
    "Requests",
    "Scenario",
    "Served",
    "VendorFeed",
    "planted_crosses",
    "read_truth",
    "serve_by_budget",
    "write_logs",
]
