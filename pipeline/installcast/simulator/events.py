"""Impressions, clicks and conversions as they reach the logs: some late, and some twice.

An event's id is its request's number followed by one digit for the kind of event.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from installcast.simulator import delays
from installcast.simulator.ad_server import Served
from installcast.simulator.fields import Codes, Floats, Times, decode
from installcast.simulator.marketplace import Marketplace, Outcomes
from installcast.simulator.requests import Requests

_IMPRESSION, _OUTCOME, _PLAIN_CLICK, _INSTALL, _INSTALL_AGAIN, _PURCHASE = range(6)
_RESENT_SHARES = {"impressions": 0.002, "clicks": 0.005, "conversions": 0.015}
_INSTALLS_RESENT_UNDER_NEW_ID = 0.015
_PLAIN_CLICKS_ON_VIDEOS = 0.01
_PURCHASE_LOG_ODDS = -1.3
_CAMPAIGNS_WITHHELD = 0.15


class Events:
    """The log rows, and the truth, of one batch of served requests."""

    def __init__(self, market: Marketplace, requests: Requests, served: Served, outcomes: Outcomes) -> None:
        self._market, self._requests, self._served, self._outcomes = market, requests, served, outcomes
        self._random = market.scenario.random("events", int(requests.numbers[0]))
        self._impression_ids = self._ids(np.arange(len(requests)), _IMPRESSION)
        self._shown_at = requests.served_at + delays.RENDERING.draw(self._random, len(requests))
        self._installs = np.flatnonzero(~np.isnat(outcomes.installed_at))
        self._counted = self._installs[:0]
        if market.scenario.unmatched_cvr:
            anonymous = market.population.is_anonymous[requests.users]
            self._counted = np.flatnonzero(anonymous & outcomes.converted)
            self._installs = self._installs[~anonymous[self._installs]]
        users, self._purchase_kinds, self._amounts = requests.users[self._installs], np.array(_PURCHASE), None
        if market.revenue:
            payers, numbers, self._amounts = market.revenue.draw(self._random, users, served.ads[self._installs])
            self._purchases, self._purchase_kinds = self._installs[payers], _PURCHASE + numbers
        else:
            buyer = market.population.traits["buyer"][users]
            self._purchases = self._sample(self._installs, expit(_PURCHASE_LOG_ODDS + buyer))
        purchase_lags = delays.PURCHASE.draw(self._random, len(self._purchases))
        self._purchased_at = outcomes.installed_at[self._purchases] + purchase_lags

    def logs(self) -> dict[str, pa.Table]:
        tables = {"impressions": self._impressions(), "clicks": self._clicks(), "conversions": self._conversions()}
        tables = {name: self._with_resends(table, _RESENT_SHARES[name]) for name, table in tables.items()}
        return tables | ({"conversion_counts": self._counts()} if self._market.scenario.unmatched_cvr else {})

    def request_rows(self, ids: pa.ChunkedArray) -> Codes:
        """The row of the request that each event id belongs to."""
        numbers: Codes = ids.cast(pa.int64()).to_numpy() // 10
        return np.searchsorted(self._requests.numbers, numbers)

    def truth(self) -> pa.Table:
        lags = self._purchased_at - self._outcomes.clicked_at[self._purchases]
        purchased = np.zeros(len(self._requests), dtype=bool)
        purchased[self._purchases[lags <= np.timedelta64(delays.CONVERSION_WINDOW_DAYS, "D")]] = True
        revenue = self._market.revenue
        return pa.table(
            {
                "impression_id": self._impression_ids,
                "served_at": self._requests.served_at,
                "vertical": self._market.supply.fields["vertical"].take(self._requests.placements).values(),
                **vars(self._outcomes),
                "purchased": purchased,
                **(self._market.demand.truth(self._served.ads) if self._market.scenario.drift else {}),
                **({"install_value": revenue.expected(self._requests.users, self._served.ads)} if revenue else {}),
            }
        )

    def _impressions(self) -> pa.Table:
        market, requests = self._market, self._requests
        return pa.table(
            {
                "impression_id": self._impression_ids,
                "served_at": requests.served_at,
                "shown_at": self._shown_at,
                "arrived_at": self._shown_at + delays.OWN_REPORT.draw(self._random, len(requests)),
                "user_id": market.population.ids.take(requests.users),
                "ad_id": market.demand.fields["ad_id"].labels.take(self._served.ads),
                "placement_id": market.supply.fields["placement_id"].labels.take(requests.placements),
                **decode({name: field for name, field in requests.context.items() if name != "hour_of_day"}),
                "bucket": self._served.buckets,
                "production_pctr": self._served.scores.round(5),
            }
        )

    def _clicks(self) -> pa.Table:
        is_video = self._market.demand.is_video[self._served.ads]
        paid = np.flatnonzero(self._outcomes.clicked)
        plain = self._sample(np.flatnonzero(is_video), _PLAIN_CLICKS_ON_VIDEOS)
        rows = np.concatenate([paid, plain])
        is_paid = np.arange(len(rows)) < len(paid)
        plain_times = self._requests.served_at[plain] + delays.CLICK.draw(self._random, len(plain))
        times = np.concatenate([self._outcomes.clicked_at[paid], plain_times])
        return pa.table(
            {
                "click_id": self._ids(rows, np.where(is_paid, _OUTCOME, _PLAIN_CLICK)),
                "impression_id": self._impression_ids.take(rows),
                "event": pa.array(["click", "completed_view"]).take((is_paid & is_video[rows]).astype(np.int8)),
                "time": times,
                "arrived_at": times + delays.OWN_REPORT.draw(self._random, len(rows)),
                "spend": (is_paid * self._served.prices[rows]).round(4),
            }
        )

    def _conversions(self) -> pa.Table:
        installs, times, arrivals = self._installs, self._outcomes.installed_at, self._outcomes.install_arrived_at
        again = self._sample(installs, _INSTALLS_RESENT_UNDER_NEW_ID)
        resent_at = arrivals[again] + delays.RESEND.draw(self._random, len(again))
        reported_at = self._purchased_at + delays.PARTNER_REPORT.draw(self._random, len(self._purchases))
        purchases = self._postbacks(self._purchases, self._purchase_kinds, "purchase", self._purchased_at, reported_at)
        tables = [
            self._postbacks(installs, _INSTALL, "install", times[installs], arrivals[installs]),
            self._postbacks(again, _INSTALL_AGAIN, "install", times[again], resent_at),
            purchases if self._amounts is None else purchases.append_column("revenue", pa.array(self._amounts)),
        ]
        return pa.concat_tables(tables, promote_options="default")

    def _counts(self) -> pa.Table:
        """By campaign and day of arrival. Some installs have their campaign withheld."""
        rows = self._counted
        arrivals = self._outcomes.installed_at[rows] + delays.POSTBACK.draw(self._random, len(rows))
        campaigns = self._market.demand.fields["campaign"].take(self._served.ads[rows]).values()
        postbacks = {
            "day": arrivals.astype("datetime64[D]").astype("datetime64[s]"),
            "campaign": pc.if_else(self._random.random(len(rows)) < _CAMPAIGNS_WITHHELD, None, campaigns),
        }
        counted = pa.table(postbacks).group_by(list(postbacks), use_threads=False).aggregate([([], "count_all")])
        return counted.rename_columns({"count_all": "installs"})

    def _postbacks(self, rows: Codes, kinds: int | Codes, event: str, times: Times, arrivals: Times) -> pa.Table:
        return pa.table(
            {
                "conversion_id": self._ids(rows, kinds),
                "click_id": self._ids(rows, _OUTCOME),
                "event": pa.repeat(event, len(rows)),
                "time": times,
                "arrived_at": arrivals,
            }
        )

    def _with_resends(self, table: pa.Table, share: float) -> pa.Table:
        copies = table.take(self._sample(np.arange(len(table)), share))
        arrivals = copies["arrived_at"].to_numpy() + delays.RESEND.draw(self._random, len(copies))
        copies = copies.set_column(copies.column_names.index("arrived_at"), "arrived_at", pa.array(arrivals))
        return pa.concat_tables([table, copies])

    def _ids(self, rows: Codes, kinds: int | Codes) -> pa.Array:
        return pa.array(self._requests.numbers[rows] * 10 + kinds).cast(pa.string())

    def _sample(self, rows: Codes, chances: float | Floats) -> Codes:
        return rows[self._random.random(len(rows)) < chances]
