"""The users: what the network knows of them, and the hidden traits that only their behaviour shows.

Traits and interests are drawn independently of the raw fields, so they add no interaction between those fields.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from installcast.simulator.fields import (
    Categorical,
    Codes,
    Floats,
    decode,
    draw_field,
    draw_long_tail,
    long_tail,
    numbered,
    take_rows,
)
from installcast.simulator.scenario import Scenario
from installcast.simulator.supply import draw_verticals
from installcast.simulator.topics import CATEGORIES

NO_ADVERTISING_ID = "00000000-0000-0000-0000-000000000000"
_IMPRESSIONS_PER_USER_DAY = 3
_USER_LIMITS = (50, 1_000_000)
_ANONYMOUS_SHARE = 0.03
_OPTED_OUT_SHARE = 0.3  # where their installs come as counts
_CITIES = 3_000
_DEVICE_MODELS = 2_000
_COUNTRIES = ("US", "IN", "BR", "GB", "DE", "JP", "FR", "CA", "MX", "ID", "AU", "ES", "IT", "KR", "TR", "PH")
_AGES = ("18-24", "25-34", "35-44", "45-54", "55-64", "65+")
_FAVOURITE_STRENGTHS = (1.5, 1.0, 0.5)
_OFF_TOPIC_SHARE = 0.3
# How each segment's log odds of membership rise with the `buyer` trait.
_SEGMENTS = {
    "online_shopper": 1.5,
    "subscriber": 1.2,
    "early_adopter": 1.0,
    "frequent_traveller": 0.6,
    "parent": 0.0,
    "commuter": 0.0,
    "pet_owner": 0.0,
    "student": -0.6,
    "bargain_hunter": -1.0,
    "light_user": -1.2,
}


class Population:
    """All users, one row each. `traits` are standard normal, and `interests` (users, categories) are log odds."""

    def __init__(self, scenario: Scenario) -> None:
        random = scenario.random("population")
        self.size = int(np.clip(scenario.impressions_per_day // _IMPRESSIONS_PER_USER_DAY, *_USER_LIMITS))
        self.fields = _draw_fields(scenario, self.size)
        self.is_anonymous = random.random(self.size) < (
            _OPTED_OUT_SHARE if scenario.unmatched_cvr else _ANONYMOUS_SHARE
        )
        self.known = np.flatnonzero(~self.is_anonymous)
        self.ids = pc.if_else(self.is_anonymous, NO_ADVERTISING_ID, _advertising_ids(random, self.size))
        self.home_verticals = draw_verticals(random, self.size)
        self.traits = {name: random.normal(size=self.size) for name in ("clicker", "installer", "buyer", "engaged")}

        rankings = random.permuted(np.tile(np.arange(len(CATEGORIES), dtype=np.int8), (self.size, 1)), axis=1)
        self._favourites = rankings[:, : len(_FAVOURITE_STRENGTHS)]
        self.interests = np.zeros((self.size, len(CATEGORIES)), dtype=np.float32)
        np.put_along_axis(self.interests, self._favourites, _FAVOURITE_STRENGTHS, axis=1)

        self._segments = _draw_segments(random, self.traits["buyer"])
        visits = random.lognormal(0, 0.7, self.size)
        self._visit_shares = visits / visits.sum()

    def draw(self, random: np.random.Generator, rows: int) -> Codes:
        """Visitors, some of whom come far more often than others."""
        return random.permutation(np.repeat(np.arange(self.size), random.multinomial(rows, self._visit_shares)))

    def draw_topics(self, random: np.random.Generator, users: Codes) -> Codes:
        """What each of `users` searches for or opens: mostly one of their favourite categories."""
        shares = np.array(_FAVOURITE_STRENGTHS) / sum(_FAVOURITE_STRENGTHS)
        favourites = self._favourites[users, random.choice(len(shares), size=len(users), p=shares)]
        strays = random.integers(len(CATEGORIES), size=len(users))
        return np.where(random.random(len(users)) < _OFF_TOPIC_SHARE, strays, favourites)

    def describe(self, users: Codes) -> dict[str, pa.Array]:
        """The id and raw fields of `users`. Nothing is known of those without an advertising id."""
        anonymous = pa.array(self.is_anonymous[users])
        columns = decode(take_rows(self.fields, users))
        return {
            "user_id": self.ids.take(users),
            **{name: pc.if_else(anonymous, None, values) for name, values in columns.items()},
        }

    def table(self) -> pa.Table:
        return pa.table({**self.describe(self.known), "segments": self._segments.take(self.known).values()})


def _draw_fields(scenario: Scenario, users: int) -> dict[str, Categorical]:
    random = scenario.random("user fields")
    city_count, model_count = scenario.scaled(_CITIES), scenario.scaled(_DEVICE_MODELS)
    cities, models = draw_long_tail(random, city_count, users), draw_long_tail(random, model_count, users)
    return {
        "country": draw_field(random, _COUNTRIES, city_count, long_tail(len(_COUNTRIES)).tolist()).take(cities),
        "city": Categorical(cities, numbered("city", city_count)),
        "device_model": Categorical(models, numbered("model", model_count)),
        "os": draw_field(random, ("android", "ios"), model_count, shares=(0.6, 0.4)).take(models),
        "age": draw_field(random, _AGES, users, shares=(0.17, 0.26, 0.21, 0.16, 0.12, 0.08)),
        "gender": draw_field(random, ("female", "male", "undisclosed"), users, shares=(0.45, 0.45, 0.10)),
    }


def _advertising_ids(random: np.random.Generator, count: int) -> pa.Array:
    characters = np.frombuffer(b"0123456789abcdef", dtype=np.uint8)[
        random.integers(16, size=(count, 36), dtype=np.uint8)
    ]
    characters[:, [8, 13, 18, 23]] = ord("-")
    return pa.array(characters.view("S36").ravel()).cast(pa.string())


def _draw_segments(random: np.random.Generator, buyer: Floats) -> Categorical:
    """Each user's segments as one value, whose code has a bit for each segment."""
    codes = np.zeros(len(buyer), dtype=np.int64)
    for bit, slope in enumerate(_SEGMENTS.values()):
        codes += (random.random(len(buyer)) < expit(slope * buyer - 1.2)) * 2**bit
    lists = [
        "|".join(name for bit, name in enumerate(_SEGMENTS) if code >> bit & 1) for code in range(2 ** len(_SEGMENTS))
    ]
    return Categorical(codes, pa.array(lists))
