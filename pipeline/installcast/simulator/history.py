"""What users do away from ads, which is where their hidden traits show. Anonymous users leave no history."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from installcast.simulator.delays import DAY
from installcast.simulator.fields import Codes, Floats, Times, draw_field, numbered
from installcast.simulator.marketplace import Marketplace
from installcast.simulator.requests import draw_times
from installcast.simulator.topics import CATEGORIES, draw_text

_SEARCHES_PER_DAY = 0.8
_APP_OPENINGS_PER_DAY = 1.5
_ORGANIC_INSTALLS_PER_DAY = 0.3
_MEAN_DAYS_KEPT = 25
_DAYS_BETWEEN_APP_LISTS = 3
_QUERY_OPENINGS = (("how", "what", "why", "about"), ("buy", "best", "cheap", "download"))
_INSTALLED_APP = np.dtype([("user", "i4"), ("app", "i4"), ("since", "datetime64[s]"), ("until", "datetime64[s]")])


class History:
    """Searches, app activity and app lists. Ask for days in order, each after recording its ads' installs."""

    def __init__(self, market: Marketplace) -> None:
        self._scenario, self._population = market.scenario, market.population
        # Half of the store's apps are never advertised.
        self._store = numbered("app", 2 * len(market.demand.fields["app"].labels))
        self._install_rates = _rates(_ORGANIC_INSTALLS_PER_DAY, 0.7, self._population.traits["installer"])
        self._keeping = self._scenario.random("apps kept")
        self._installed = [np.empty(0, _INSTALLED_APP)]
        # Apps are kept for an exponential time, so devices that start with this many stay as full.
        random = self._scenario.random("first apps")
        users = self._draw_users(random, self._install_rates * _MEAN_DAYS_KEPT)
        apps = random.integers(len(self._store), size=len(users))
        self.record_installs(users, apps, np.full(len(users), self._scenario.midnight(0)))

    def record_installs(self, users: Codes, apps: Codes, times: Times) -> None:
        installed = np.empty(len(users), _INSTALLED_APP)
        installed["user"], installed["app"], installed["since"] = users, apps, times
        installed["until"] = times + self._keeping.exponential(_MEAN_DAYS_KEPT * DAY, len(users)).astype(np.int64)
        self._installed.append(installed[~self._population.is_anonymous[users]])

    def searches(self, day: int) -> pa.Table:
        """Queries follow a user's interests, and a buyer's are more often monetized."""
        random = self._scenario.random("searches", day)
        users = self._draw_users(random, np.full(self._population.size, _SEARCHES_PER_DAY))
        monetized = random.random(len(users)) < expit(0.6 * self._population.traits["buyer"][users] - 1.0)
        idle, commercial = (draw_field(random, openings, len(users)).values() for openings in _QUERY_OPENINGS)
        topics = self._population.draw_topics(random, users)
        return pa.table(
            {
                "user_id": self._population.ids.take(users),
                "time": draw_times(random, self._scenario.midnight(day), len(users)),
                "query": draw_text(random, pc.if_else(monetized, commercial, idle), np.column_stack([topics, topics])),
                "monetized": monetized,
            }
        )

    def app_activity(self, day: int) -> pa.Table:
        """Engaged users open more apps, mostly in their favourite categories."""
        random = self._scenario.random("app activity", day)
        users = self._draw_users(random, _rates(_APP_OPENINGS_PER_DAY, 0.7, self._population.traits["engaged"]))
        return pa.table(
            {
                "user_id": self._population.ids.take(users),
                "time": draw_times(random, self._scenario.midnight(day), len(users)),
                "category": pa.array(CATEGORIES).take(self._population.draw_topics(random, users)),
                "platform": self._population.fields["os"].take(users).values(),
            }
        )

    def app_lists(self, day: int) -> pa.Table:
        """Every app on the devices that report on `day`, whether an ad brought it there or not."""
        random, midnight = self._scenario.random("app lists", day), self._scenario.midnight(day)
        users = self._draw_users(random, self._install_rates)
        apps = random.integers(len(self._store), size=len(users))
        self.record_installs(users, apps, draw_times(random, midnight, len(users)))
        self._installed = [np.concatenate([part[part["until"] > midnight] for part in self._installed])]

        report_times = random.permutation(draw_times(random, midnight, self._population.size))
        due = self._installed[0][(self._installed[0]["user"] + day) % _DAYS_BETWEEN_APP_LISTS == 0]
        listed = due[(due["since"] <= report_times[due["user"]]) & (report_times[due["user"]] < due["until"])]
        pairs = np.sort(listed["user"].astype(np.int64) * len(self._store) + listed["app"])
        users, apps = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(self._store))
        return pa.table(
            {"user_id": self._population.ids.take(users), "time": report_times[users], "app": self._store.take(apps)}
        )

    def _draw_users(self, random: np.random.Generator, rates: Floats) -> Codes:
        """The user of each event, in no order, when each known user has a Poisson number of them."""
        known = self._population.known
        return random.permutation(np.repeat(known, random.poisson(rates[known])))


def _rates(mean: float, spread: float, trait: Floats) -> Floats:
    """Log-normal rates with the given mean that rise with a standard normal trait."""
    return mean * np.exp(spread * trait - spread**2 / 2)
