"""Ad requests: who asks, where, when and in what context."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from installcast.simulator.fields import (
    Categorical,
    Codes,
    Floats,
    Times,
    draw_field,
    draw_long_tail,
    numbered,
    take_rows,
)
from installcast.simulator.population import Population
from installcast.simulator.scenario import MAX_IMPRESSIONS_PER_DAY, Scenario
from installcast.simulator.supply import Supply, draw_verticals

_HOURLY_TRAFFIC = (5, 3, 2, 2, 2, 3, 5, 8, 9, 9, 9, 10, 11, 10, 9, 9, 10, 11, 12, 13, 14, 13, 11, 8)
_HOME_VERTICAL_SHARE = 0.7
_DEEPEST_SESSION = 40
_NOISE_VALUES = 1_000
# Four equally likely values each: see `interactions` for why.
_EVEN_CONTEXT = {
    "screen_theme": ("light", "dark", "sepia", "auto"),
    "entry_point": ("icon", "push", "link", "widget"),
    "scroll_speed": ("still", "slow", "brisk", "fast"),
    "battery": ("low", "half", "high", "full"),
}


@dataclass(frozen=True)
class Requests:
    """Requests of one day. `users` and `placements` are rows of the population and of the supply.

    `draws` (requests, 4) holds the uniform numbers that decide each request's click, install and their delays. What
    comes of showing an ad is thus a function of the request and the ad, so two policies share their random numbers.
    """

    day: int
    numbers: Codes
    served_at: Times
    users: Codes
    placements: Codes
    context: dict[str, Categorical]
    draws: Floats

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Codes) -> "Requests":
        """Select or repeat requests, for instance to pair one with many ads."""
        return Requests(
            self.day,
            self.numbers[rows],
            self.served_at[rows],
            self.users[rows],
            self.placements[rows],
            take_rows(self.context, rows),
            self.draws[rows],
        )


def draw_times(random: np.random.Generator, midnight: np.datetime64, rows: int) -> Times:
    """Times of one day, in order, with a quiet night and an evening peak."""
    hours = random.choice(24, size=rows, p=np.array(_HOURLY_TRAFFIC) / sum(_HOURLY_TRAFFIC))
    seconds = np.sort(hours * 3600 + random.integers(3600, size=rows))
    return np.asarray(midnight + seconds.astype("timedelta64[s]"))


def draw_requests(
    scenario: Scenario, population: Population, supply: Supply, day: int, count: int, first: int
) -> Requests:
    random = scenario.random("requests", day, first)
    users = population.draw(random, count)
    at_home = random.random(count) < _HOME_VERTICAL_SHARE
    placements = supply.draw(random, np.where(at_home, population.home_verticals[users], draw_verticals(random, count)))
    served_at = draw_times(random, scenario.midnight(day), count)
    depths = np.minimum(random.geometric(0.25, count), _DEEPEST_SESSION)
    noise_values = scenario.scaled(_NOISE_VALUES)
    context = {
        "hour_of_day": Categorical((served_at - scenario.midnight(day)).astype(np.int64) // 3600, pa.array(range(24))),
        "connection": draw_field(random, ("wifi", "5g", "4g", "3g"), count, shares=(0.55, 0.15, 0.25, 0.05)),
        "session_depth": Categorical(depths, pa.array(range(_DEEPEST_SESSION + 1))),
        **{name: draw_field(random, labels, count) for name, labels in _EVEN_CONTEXT.items()},
        "noise_few": draw_field(random, tuple("abcde"), count),
        "noise_many": Categorical(draw_long_tail(random, noise_values, count), numbered("n", noise_values)),
        "noise_number": draw_field(random, range(_NOISE_VALUES), count),
    }
    if scenario.slots > 1:
        context["slot"] = draw_field(scenario.random("slots", day, first), range(1, scenario.slots + 1), count)
    numbers = (day + 1) * MAX_IMPRESSIONS_PER_DAY + first + np.arange(count)
    return Requests(day, numbers, served_at, users, placements, context, random.random((count, 4)))
