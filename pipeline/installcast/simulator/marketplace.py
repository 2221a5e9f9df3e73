"""The marketplace as a whole: requests, the catalogue, true probabilities and what comes of showing an ad."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.optimize import brentq
from scipy.special import expit

from installcast.schema.errors import InputError
from installcast.simulator import delays
from installcast.simulator.behaviour import Behaviour
from installcast.simulator.demand import Demand
from installcast.simulator.fields import Codes, Flags, Floats, Times, decode, take_rows
from installcast.simulator.population import Population
from installcast.simulator.requests import Requests, draw_requests
from installcast.simulator.revenue import Revenue
from installcast.simulator.scenario import Scenario
from installcast.simulator.supply import VERTICALS, Supply

_PILOT_REQUESTS = 20_000


@dataclass(frozen=True)
class Outcomes:
    """What comes of each impression in the end. A time is NaT where the event never happens.

    `clicked` is the click of a text ad or the completed view of a video. `converted` is an install within the
    conversion window, however late it is reported; a later install has its times but is not `converted`.
    """

    pctr: Floats
    pcvr: Floats
    clicked: Flags
    converted: Flags
    clicked_at: Times
    installed_at: Times
    install_arrived_at: Times


class Marketplace:
    """A scenario's users, placements and ads. Days count from 0, and an ad is its row in any day's catalogue."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.population, self.supply, self.demand = Population(scenario), Supply(scenario), Demand(scenario)
        self.clicking = Behaviour(scenario, "ctr", self.population, self.supply, self.demand)
        self.installing = Behaviour(scenario, "cvr", self.population, self.supply, self.demand)
        self.revenue = Revenue(scenario, self.population, self.demand) if scenario.revenue else None

        # Intercepts are solved on a pilot sample, so that every seed gives each vertical its stated rates.
        pilot = draw_requests(scenario, self.population, self.supply, day=-1, count=_PILOT_REQUESTS, first=0)
        ads = self.demand.draw(scenario.random("pilot"), 0, len(pilot))
        verticals, margins = self.verticals(pilot), self.clicking.margins(pilot, ads)
        self._ctr_intercepts = _intercepts([each.ctr for each in VERTICALS], verticals, margins, np.ones(len(pilot)))
        pctr = expit(margins + self._ctr_intercepts[verticals])
        margins = self.installing.margins(pilot, ads)
        self._cvr_intercepts = _intercepts([each.cvr for each in VERTICALS], verticals, margins, pctr)
        self.typical_field_margins = np.bincount(verticals, self.clicking.field_margins(pilot, ads)) / np.bincount(
            verticals
        )

    def requests(self, day: int, count: int, first: int = 0) -> Requests:
        """`count` requests from all hours of `day`, numbered from `first`. Another `first` gives other requests."""
        self._check(day)
        return draw_requests(self.scenario, self.population, self.supply, day, count, first)

    def describe(self, requests: Requests) -> pa.Table:
        """The raw time, user, placement and context of each request, under the column names of the logs."""
        return pa.table(
            {
                "served_at": pa.array(requests.served_at, pa.timestamp("s", "UTC")),
                **self.population.describe(requests.users),
                **decode(take_rows(self.supply.fields, requests.placements)),
                **decode(requests.context),
            }
        )

    def catalogue(self, day: int) -> pa.Table:
        """Every ad launched by the end of `day`. With drift, `demand.started_at` and `ended_at` say when each runs."""
        self._check(day)
        return self.demand.catalogue(day)

    def verticals(self, requests: Requests) -> Codes:
        """Each request's position in `VERTICALS`."""
        return self.supply.fields["vertical"].codes[requests.placements]

    def probabilities(self, requests: Requests, ads: Codes) -> tuple[Floats, Floats]:
        """The true pCTR and pCVR of showing `ads[i]` to `requests[i]`."""
        verticals = self.verticals(requests)
        pcvr = expit(self.installing.margins(requests, ads) + self._cvr_intercepts[verticals])
        if factor := self.scenario.unmatched_cvr:
            pcvr = np.where(self.population.is_anonymous[requests.users], np.minimum(factor * pcvr, 0.9), pcvr)
        return expit(self.clicking.margins(requests, ads) + self._ctr_intercepts[verticals]), pcvr

    def outcomes(self, requests: Requests, ads: Codes) -> Outcomes:
        """What comes of showing `ads[i]` to `requests[i]`."""
        pctr, pcvr = self.probabilities(requests, ads)
        click_draws, install_draws, reaction_draws, report_draws = requests.draws.T
        clicked = click_draws < pctr
        # One draw decides both whether and when: it falls within the window's share of lags with probability pCVR.
        lag_quantiles = install_draws / pcvr * delays.INSTALLS_WITHIN_WINDOW
        installed = clicked & (lag_quantiles < 1)
        clicked_at = _after(requests.served_at, clicked, delays.CLICK, reaction_draws)
        installed_at = np.full_like(clicked_at, np.datetime64("NaT", "s"))
        lags = delays.install_lags(lag_quantiles[installed], self.demand.slowness[ads[installed]])
        installed_at[installed] = clicked_at[installed] + lags
        install_arrived_at = _after(installed_at, installed, delays.PARTNER_REPORT, report_draws)
        converted = clicked & (install_draws < pcvr)
        return Outcomes(pctr, pcvr, clicked, converted, clicked_at, installed_at, install_arrived_at)

    def _check(self, day: int) -> None:
        if not 0 <= day < self.scenario.days:
            raise InputError(f"day {day} is outside the scenario: give 0 to {self.scenario.days - 1}, or more days")


def _after(starts: Times, happens: Flags, delay: delays.Delay, quantiles: Floats) -> Times:
    times = np.full_like(starts, np.datetime64("NaT", "s"))
    times[happens] = starts[happens] + delay.at(quantiles[happens])
    return times


def _intercepts(rates: list[float], verticals: Codes, margins: Floats, weights: Floats) -> Floats:
    """For each vertical, the shift of its margins that brings the weighted mean probability to its rate."""

    def excess(intercept: float, vertical: int) -> float:
        rows = verticals == vertical
        return float(np.average(expit(margins[rows] + intercept), weights=weights[rows])) - rates[vertical]

    return np.array([brentq(excess, -15, 15, args=(vertical,), xtol=1e-6) for vertical in range(len(rates))])
