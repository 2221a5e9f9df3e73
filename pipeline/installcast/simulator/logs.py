"""A scenario as a folder of ordinary logs, with settings that read them and the truth kept apart."""

import json
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import yaml

from installcast.schema.errors import InputError
from installcast.simulator.ad_server import Served, serve_by_budget
from installcast.simulator.delays import POSTBACK_DAYS
from installcast.simulator.events import Events
from installcast.simulator.files import CHUNK_ROWS, DailyLog, file_a_day, write_table
from installcast.simulator.history import History
from installcast.simulator.interactions import planted_crosses
from installcast.simulator.marketplace import Marketplace
from installcast.simulator.requests import Requests
from installcast.simulator.scenario import Scenario
from installcast.simulator.settings import log_suffix, settings_for, vendor_settings
from installcast.simulator.vendor_events import VendorEvents
from installcast.simulator.vendor_files import VendorFeed

logger = logging.getLogger(__name__)

AdServer = Callable[[Marketplace, Requests], Served]
_SETTINGS = "installcast.yaml"
_EVENT_LOGS = ("impressions", "clicks", "conversions")
_HISTORY_LOGS = ("searches", "app_lists", "app_activity")
_COUNTS = "conversion_counts"
_ADDED_OPTIONS = ("drift", "revenue", "slots", "unmatched_cvr")
_OUTPUTS = (*_EVENT_LOGS, *_HISTORY_LOGS, _COUNTS, "ads", "placements.csv", "users.csv", "truth", _SETTINGS)


def write_logs(
    scenario: Scenario, folder: Path, serve: AdServer = serve_by_budget, vendor: VendorFeed | None = None
) -> Path:
    """Write the scenario's logs, with `serve` choosing the ads, and return the path of their settings.

    The logs are clean daily files, unless `vendor` is given. Writing the same scenario again with more days extends the
    folder, and keeps settings that are already there.
    """
    if vendor and (scenario.revenue or scenario.unmatched_cvr):
        raise InputError("the vendor feed has no revenue and no counts; simulate those with the clean feed")
    _check_folder(scenario, folder, vendor)
    market = Marketplace(scenario)
    write_table(folder / "placements.csv", market.supply.table())
    write_table(folder / "users.csv", market.population.table())
    (folder / "truth" / "crosses.json").write_text(json.dumps(planted_crosses(scenario), indent=1))

    history = History(market) if scenario.history else None
    logs = _daily_logs(scenario, folder, vendor)
    for day in range(scenario.days):
        if vendor and not vendor.has_landed(scenario.midnight(day)):
            break
        date = scenario.date(day)
        write_table(folder / "ads" / f"{date}.csv", market.catalogue(day))
        with ExitStack() as files:
            writers = {name: files.enter_context(log.open(day)) for name, log in logs.items()}
            for first in range(0, scenario.impressions(day), CHUNK_ROWS):
                requests = market.requests(day, min(CHUNK_ROWS, scenario.impressions(day) - first), first)
                for name, table in _log_rows(market, requests, serve(market, requests), history, vendor).items():
                    writers[name](table)
            if history is not None:
                writers["searches"](history.searches(day))
                writers["app_lists"](history.app_lists(day))
                writers["app_activity"](history.app_activity(day))
        if day < POSTBACK_DAYS:  # none can have come yet, and a file with no rows is taken for a fault
            (folder / _COUNTS / f"{date}{log_suffix(scenario)}").unlink(missing_ok=True)
        logger.info("Simulated %s (day %d of %d)", date, day + 1, scenario.days)

    settings = folder / _SETTINGS
    if not settings.exists():
        content = vendor_settings(scenario) if vendor else settings_for(scenario)
        settings.write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=120))
    return settings


def read_truth(folder: Path) -> pa.Table:
    """The true probabilities and eventual labels of every impression served, whether or not it reached the logs."""
    return pyarrow.parquet.read_table(folder / "truth" / "impressions")


def _daily_logs(scenario: Scenario, folder: Path, vendor: VendorFeed | None) -> dict[str, DailyLog]:
    time_columns = dict.fromkeys(_EVENT_LOGS, "arrived_at")
    time_columns |= dict.fromkeys(_HISTORY_LOGS if scenario.history else (), "time")
    time_columns |= {_COUNTS: "day"} if scenario.unmatched_cvr else {}
    logs = {"truth": DailyLog(scenario, "served_at", file_a_day(scenario, folder / "truth/impressions", ".parquet"))}
    for name, time_column in time_columns.items():
        if vendor:
            logs[name] = DailyLog(scenario, time_column, vendor.writer(scenario, folder, name, time_column))
        else:
            logs[name] = DailyLog(scenario, time_column, file_a_day(scenario, folder / name, log_suffix(scenario)))
    return logs


def _log_rows(
    market: Marketplace, requests: Requests, served: Served, history: History | None, vendor: VendorFeed | None
) -> dict[str, pa.Table]:
    requests = served.requests or requests
    outcomes = market.outcomes(requests, served.ads)
    if history is not None:
        installs = ~np.isnat(outcomes.installed_at)
        apps = market.demand.fields["app"].codes[served.ads[installs]]
        history.record_installs(requests.users[installs], apps, outcomes.installed_at[installs])
    events = Events(market, requests, served, outcomes)
    rows = VendorEvents(market, requests, served, events) if vendor else events
    return {**rows.logs(), "truth": rows.truth()}


def _check_folder(scenario: Scenario, folder: Path, vendor: VendorFeed | None) -> None:
    """Refuse to overwrite real logs, or to mix the days of two marketplaces."""
    record = folder / "truth" / "scenario.json"
    # Later options are recorded only where they are set, so that older folders still extend.
    unrecorded = ("days", *(name for name in _ADDED_OPTIONS if getattr(scenario, name) == getattr(Scenario, name)))
    parameters = {name: value for name, value in asdict(scenario).items() if name not in unrecorded}
    description = json.dumps(parameters | ({"hours_per_file": vendor.hours_per_file} if vendor else {}), default=str)
    taken = [name for name in (*_OUTPUTS, *(["installs"] if vendor else [])) if (folder / name).exists()]
    if taken and not (record.exists() and record.read_text() == description):
        raise InputError(f"{folder / taken[0]} is not from this scenario and would be overwritten: use another folder")
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(description)
