"""What installs go on to spend: a few users pay, and of those a few pay far more than the rest."""

import numpy as np
from scipy.special import expit

from installcast.simulator import delays
from installcast.simulator.demand import Demand
from installcast.simulator.fields import Categorical, Codes, Floats
from installcast.simulator.population import Population
from installcast.simulator.scenario import Scenario

MOST_PURCHASES = 5
_REPEAT_CHANCE = 0.25  # of each purchase after the first
_AMOUNT_SPREAD = 1.2  # of the log
_PAY_LOG_ODDS, _TYPICAL_AMOUNT = -1.6, 5.0
# Standard deviations, in the log odds of paying and in the log of an amount alike.
_SPREADS = {"app": 0.25, "category": 0.25, "country": 0.4, "age": 0.15}
_ON_IOS, _OF_BUYERS = 0.4, 0.4


class Revenue:
    def __init__(self, scenario: Scenario, population: Population, demand: Demand) -> None:
        def effects(part: str, fields: dict[str, Categorical]) -> Floats:
            own = (
                scenario.random("revenue", part, name).normal(0, spread, len(field.labels))[field.codes]
                for name, spread in _SPREADS.items()
                if (field := fields.get(name))
            )
            return np.asarray(sum(own))

        shared = _ON_IOS * population.fields["os"].codes + _OF_BUYERS * population.traits["buyer"]
        self._of_users = [shared + effects(part, population.fields) for part in ("pay", "size")]
        self._of_ads = [effects(part, demand.fields) for part in ("pay", "size")]

    def expected(self, users: Codes, ads: Codes) -> Floats:
        """Of an install, within `delays.VALUE_WINDOW_DAYS`."""
        chance, amount = self._chance_and_amount(users, ads)
        purchases = 1 + (MOST_PURCHASES - 1) * _REPEAT_CHANCE
        return chance * amount * purchases * delays.PURCHASE.share_by(delays.VALUE_WINDOW_DAYS * delays.DAY)

    def draw(self, random: np.random.Generator, users: Codes, ads: Codes) -> tuple[Codes, Codes, Floats]:
        """For each purchase of these installs: which install made it, its number from 0, and its amount."""
        chance, amount = self._chance_and_amount(users, ads)
        repeats = random.binomial(MOST_PURCHASES - 1, _REPEAT_CHANCE, len(users))
        counts = (random.random(len(users)) < chance) * (1 + repeats)
        installs, numbers = np.nonzero(np.arange(MOST_PURCHASES) < counts[:, None])
        amounts = amount[installs] * random.lognormal(-(_AMOUNT_SPREAD**2) / 2, _AMOUNT_SPREAD, len(installs))
        return installs, numbers, amounts.round(2)

    def _chance_and_amount(self, users: Codes, ads: Codes) -> tuple[Floats, Floats]:
        pay, size = (of_user[users] + of_ad[ads] for of_user, of_ad in zip(self._of_users, self._of_ads, strict=True))
        return expit(_PAY_LOG_ODDS + pay), _TYPICAL_AMOUNT * np.exp(size)
