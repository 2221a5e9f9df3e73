"""Why users click and install: the true log odds, less each vertical's intercept.

    log odds = raw fields' own effects + hidden traits + interest in the ad's topics + planted interactions

The terms add, so with nothing planted no pair of raw fields interacts. A drifting scenario adds `drift`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from installcast.simulator.demand import Demand
from installcast.simulator.drift import Drift
from installcast.simulator.fields import Categorical, Codes, Floats, take_rows
from installcast.simulator.interactions import Task, interaction_margins, planted_interactions
from installcast.simulator.population import Population
from installcast.simulator.requests import Requests
from installcast.simulator.scenario import Scenario
from installcast.simulator.supply import Supply


@dataclass(frozen=True)
class _Effects:
    """Sizes in log odds. A field that is named nowhere has no effect by itself."""

    spreads: Mapping[str, float]  # the standard deviation of a random effect for each value
    slopes: Mapping[str, float]  # the change from one value to the next, in the order of the field's labels
    traits: Mapping[str, float]
    interest: float
    accidents: float


_EFFECTS: dict[Task, _Effects] = {
    "ctr": _Effects(
        spreads={
            **{"ad_id": 0.15, "ad_group": 0.1, "campaign": 0.2, "advertiser": 0.2, "app": 0.15, "category": 0.25},
            **{"placement_id": 0.25, "site": 0.2, "slot_size": 0.25, "hour_of_day": 0.1},
            **{"country": 0.2, "city": 0.1, "device_model": 0.1, "gender": 0.1},
        },
        slopes={
            **{"rating": 0.1, "format": 0.4, "os": -0.15, "age": 0.1},
            **{"connection": -0.15, "session_depth": -0.07, "slot": -0.5},
        },
        traits={"clicker": 0.6, "engaged": 0.25},
        interest=1.0,
        accidents=1.0,
    ),
    "cvr": _Effects(
        spreads={
            **{"ad_id": 0.1, "ad_group": 0.1, "campaign": 0.2, "advertiser": 0.25, "app": 0.25, "category": 0.3},
            **{"placement_id": 0.15, "site": 0.2, "slot_size": 0.15, "hour_of_day": 0.1},
            **{"country": 0.25, "city": 0.1, "device_model": 0.15, "gender": 0.1},
        },
        slopes={"rating": 0.25, "format": -0.4, "os": 0.25, "age": -0.12, "connection": -0.25, "session_depth": -0.02},
        traits={"installer": 0.45, "buyer": 0.45, "engaged": 0.25, "clicker": -0.15},
        interest=0.7,
        accidents=-1.0,
    ),
}
_SIDE_TOPIC_WEIGHT = 0.4


class Behaviour:
    """The log odds of one task, for pairs of a request and an ad."""

    def __init__(self, scenario: Scenario, task: Task, population: Population, supply: Supply, demand: Demand) -> None:
        self._scenario, self._task, self._effects = scenario, task, _EFFECTS[task]
        self._population, self._supply, self._demand = population, supply, demand
        self._interactions = [planted for planted in planted_interactions(scenario) if planted.task == task]
        self._drift = Drift(scenario, task, supply, demand) if scenario.drift else None
        self._of_user = self._own_effects(population.fields)
        self._of_ad = self._own_effects(demand.fields)
        # Where a share s of clicks are accidents, there are 1 / (1 - s) times the clicks and no more installs.
        accidents = -self._effects.accidents * np.log1p(-supply.accident_shares)
        self._of_placement = self._own_effects(supply.fields) + accidents
        self._of_traits = np.sum(
            [size * population.traits[name] for name, size in self._effects.traits.items()], axis=0
        )

    def field_margins(self, requests: Requests, ads: Codes) -> Floats:
        """The part that comes from the raw fields one at a time."""
        of_request = self._of_user[requests.users] + self._of_placement[requests.placements]
        return np.asarray(of_request + self._own_effects(requests.context) + self._of_ad[ads])

    def interest_margins(self, requests: Requests, ads: Codes) -> Floats:
        """The part that comes from the user's interest in the ad's topics."""
        interests = self._population.interests[requests.users[:, np.newaxis], self._demand.topics[ads]]
        return np.asarray(self._effects.interest * (interests[:, 0] + _SIDE_TOPIC_WEIGHT * interests[:, 1]))

    def margins(self, requests: Requests, ads: Codes) -> Floats:
        margins: Floats = self.field_margins(requests, ads) + self._of_traits[requests.users]
        margins += self.interest_margins(requests, ads)
        fields = self._interacting_fields(requests, ads)
        for interaction in self._interactions:
            margins += interaction_margins(self._scenario, interaction, fields)
        return margins + self._drift.margins(requests, ads) if self._drift else margins

    def _interacting_fields(self, requests: Requests, ads: Codes) -> dict[str, Categorical]:
        names = {"vertical", *(name for interaction in self._interactions for name in interaction.fields)}
        fields = dict(requests.context)
        for table, rows in (
            (self._population.fields, requests.users),
            (self._supply.fields, requests.placements),
            (self._demand.fields, ads),
        ):
            fields |= take_rows({name: table[name] for name in names & table.keys()}, rows)
        return fields

    def _own_effects(self, fields: Mapping[str, Categorical]) -> Floats:
        terms = []
        for name, field in fields.items():
            if name in self._effects.spreads:
                random = self._scenario.random("effects", self._task, name)
                terms.append(random.normal(0, self._effects.spreads[name], len(field.labels))[field.codes])
            elif name in self._effects.slopes:
                terms.append(self._effects.slopes[name] * field.codes.astype(np.float64))
        return np.asarray(sum(terms))
