"""What time adds to the true log odds when a scenario drifts.

    a campaign's own quality - its wear since launch + random walks of several fields + the weekly cycle

No field of a new campaign predicts its quality: only its results do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from installcast.simulator.demand import Demand
from installcast.simulator.fields import Categorical, Codes, Floats
from installcast.simulator.interactions import Task
from installcast.simulator.requests import Requests
from installcast.simulator.scenario import Scenario
from installcast.simulator.supply import Supply

_DAY = np.timedelta64(1, "D")
_WEAR_DAYS = 7  # in which a campaign loses 63% of all that it will
_MEMORY_DAYS = 14  # over which a walk's correlation falls to 37%
_SATURDAY = 5


@dataclass(frozen=True)
class _Sizes:
    """In log odds: standard deviations, and for `wear` the mean of what a campaign loses in the end."""

    quality: float
    wear: float
    walks: Mapping[str, float]
    weekends: Mapping[str, float]


_SIZES: dict[Task, _Sizes] = {
    "ctr": _Sizes(
        quality=0.4,
        wear=0.5,
        walks={"campaign": 0.3, "placement_id": 0.25, "category": 0.15, "vertical": 0.1},
        weekends={"category": 0.1, "vertical": 0.1},
    ),
    "cvr": _Sizes(
        quality=0.4,
        wear=0.25,
        walks={"campaign": 0.3, "placement_id": 0.2, "category": 0.15, "vertical": 0.1},
        weekends={"category": 0.1, "vertical": 0.1},
    ),
}
_WEEKEND_LIFT = 0.1


class _Walk:
    """A random walk that reverts to 0, with variance 1, for each value of a field. Only one day is held."""

    _morning: Floats
    _night: Floats

    def __init__(self, scenario: Scenario, task: Task, name: str, values: int) -> None:
        self._random, self._values = partial(scenario.random, "walks", task, name), values
        self._restart()

    def at(self, day: int, codes: Codes, shares_of_day: Floats) -> Floats:
        if day < self._day:
            self._restart()
        while self._day < day:
            self._day += 1
            self._morning, self._night = self._night, self._step(self._night)
        return np.asarray((1 - shares_of_day) * self._morning[codes] + shares_of_day * self._night[codes])

    def _restart(self) -> None:
        self._day = -1  # the pilot's
        self._morning = self._random("start").normal(size=self._values)
        self._night = self._step(self._morning)

    def _step(self, levels: Floats) -> Floats:
        kept = np.exp(-1 / _MEMORY_DAYS)
        return np.asarray(kept * levels + np.sqrt(1 - kept**2) * self._random(self._day).normal(size=self._values))


class Drift:
    def __init__(self, scenario: Scenario, task: Task, supply: Supply, demand: Demand) -> None:
        self._scenario, self._sizes, self._supply, self._demand = scenario, _SIZES[task], supply, demand
        counts = {name: len(field.labels) for name, field in (supply.fields | demand.fields).items()}
        self._quality = scenario.random("quality", task).normal(0, self._sizes.quality, counts["campaign"])
        self._wear = scenario.random("wear", task).uniform(0, 2 * self._sizes.wear, counts["campaign"])
        self._walks = {name: _Walk(scenario, task, name, counts[name]) for name in self._sizes.walks}
        self._weekends = {
            name: scenario.random("weekends", task, name).normal(0, spread, counts[name])
            for name, spread in self._sizes.weekends.items()
        }

    def margins(self, requests: Requests, ads: Codes) -> Floats:
        campaigns = self._field("campaign", requests, ads).codes
        ages = np.maximum((requests.served_at - self._demand.started_at[ads]) / _DAY, 0)
        margins: Floats = self._quality[campaigns] + self._wear[campaigns] * np.expm1(-ages / _WEAR_DAYS)
        shares_of_day = (requests.served_at - self._scenario.midnight(requests.day)) / _DAY
        for name, walk in self._walks.items():
            codes = self._field(name, requests, ads).codes
            margins += self._sizes.walks[name] * walk.at(requests.day, codes, shares_of_day)
        if self._scenario.date(requests.day).weekday() >= _SATURDAY:
            margins += _WEEKEND_LIFT
            for name, effects in self._weekends.items():
                margins += effects[self._field(name, requests, ads).codes]
        return margins

    def _field(self, name: str, requests: Requests, ads: Codes) -> Categorical:
        if name in self._demand.fields:
            return self._demand.fields[name].take(ads)
        return self._supply.fields[name].take(requests.placements)
