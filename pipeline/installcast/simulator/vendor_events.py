"""The vendor feed's rows: a nested device, ids that are sometimes missing, and an attribution provider's export."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from installcast.simulator import delays
from installcast.simulator.ad_server import Served
from installcast.simulator.events import Events
from installcast.simulator.fields import Codes, Flags, Times, draw_field
from installcast.simulator.marketplace import Marketplace
from installcast.simulator.population import NO_ADVERTISING_ID
from installcast.simulator.requests import Requests

OUR_MEDIA_SOURCE = "example_network"
_OTHER_NETWORKS = ("rival_ads", "social_ads", "search_ads")
_IOS_OPT_OUT_SHARE = 0.25
_CLICKS_WITH_NO_ID = {"ios": 0.3, "android": 0.1}
_CLICK_IDS_LOST = 0.15  # on the way to the provider
_PROVIDER_CLOCK_SECONDS = 2  # by which its time of a click may be later than ours
_PROVIDER_LOOKBACK = np.timedelta64(14, "D")
# Installs that no click of ours earned, as a share of the impressions that were not clicked, and of the clicks that
# led to no install.
_ORGANIC_SHARES = (0.005, 0.04)
_OTHER_NETWORK_SHARES = (0.004, 0.04)
_VIEW_THROUGH_SHARES = (0.002, 0.02)
_OTHER_NETWORK_CLICK = delays.Delay({0: delays.MINUTE, 0.1: 30 * delays.MINUTE, 1: delays.DAY})
_NEVER = np.datetime64("NaT", "s")


class VendorEvents:
    """The events of one batch of served requests, in the vendor feed's columns. Arrays have a value a request."""

    def __init__(self, market: Marketplace, requests: Requests, served: Served, events: Events) -> None:
        self._events, self._logs, self._truth = events, events.logs(), events.truth()
        self._random = market.scenario.random("vendor events", int(requests.numbers[0]))
        population, users = market.population, requests.users
        self._os = population.fields["os"].take(users).values()
        self._models = population.fields["device_model"].take(users).values()
        self._apps = market.demand.fields["app"].take(served.ads).values()
        is_ios = pc.equal(self._os, "ios").to_numpy(zero_copy_only=False)
        opted_out = is_ios & (market.scenario.random("opt-outs").random(population.size) < _IOS_OPT_OUT_SHARE)[users]
        ids = pc.if_else(opted_out, NO_ADVERTISING_ID, population.ids.take(users))
        self._idfa, self._gps_adid = pc.if_else(is_ios, ids, None), pc.if_else(is_ios, None, ids)

        has_device_id = ~(opted_out | population.is_anonymous[users])
        no_id_shares = np.where(is_ios, _CLICKS_WITH_NO_ID["ios"], _CLICKS_WITH_NO_ID["android"])
        self._has_click_id: Flags = self._random.random(len(users)) >= no_id_shares
        lost = has_device_id & (self._random.random(len(users)) < _CLICK_IDS_LOST)
        self._provider_has_click_id = self._has_click_id & ~lost
        self._matchable = self._has_click_id | has_device_id
        self._clicked_at, self._installed_at = (self._truth[name].to_numpy() for name in ("clicked_at", "installed_at"))

    def logs(self) -> dict[str, pa.Table]:
        export = pa.concat_tables([self._our_conversions(), self._organic(), self._others(), self._view_throughs()])
        return {"impressions": self._impressions(), "clicks": self._clicks(), "conversions": export}

    def truth(self) -> pa.Table:
        """`creditable_at` is when an install that can be joined, its click and its impression had all arrived."""
        clicks = self._logs["clicks"]
        earned = clicks.filter(pc.equal(clicks["time"], self._clicked_at[self._rows(clicks, "click_id")]))
        arrivals = [self._first_arrivals(table) for table in (self._logs["impressions"], earned)]
        joined_at = np.max([*arrivals, self._truth["install_arrived_at"].to_numpy()], axis=0)
        creditable = self._matchable & self._truth["converted"].to_numpy()
        added = {"os": self._os, "matchable": self._matchable, "creditable_at": np.where(creditable, joined_at, _NEVER)}
        return pa.table({**dict(zip(self._truth.column_names, self._truth.columns, strict=True)), **added})

    def _impressions(self) -> pa.Table:
        table = self._logs["impressions"]
        device = {"os": self._os, "model": self._models, "idfa": self._idfa, "gps_adid": self._gps_adid}
        devices = pa.StructArray.from_arrays(list(device.values()), list(device))
        languages = pa.array([["en"], ["en", "es"], ["de", "en"]]).take(self._random.integers(3, size=len(devices)))
        rows = self._rows(table, "impression_id")
        table = table.set_column(table.column_names.index("user_id"), "device", devices.take(rows))
        return table.append_column("languages", languages.take(rows))

    def _clicks(self) -> pa.Table:
        table = self._logs["clicks"]
        ids = pc.if_else(self._has_click_id[self._rows(table, "click_id")], table["click_id"], None)
        return table.set_column(table.column_names.index("click_id"), "click_id", ids)

    def _our_conversions(self) -> pa.Table:
        """Installs and purchases. The provider calls an install organic once its own lookback has passed."""
        table = self._logs["conversions"]
        rows = self._rows(table, "click_id")
        skews = self._random.integers(_PROVIDER_CLOCK_SECONDS + 1, size=len(self._clicked_at))
        ours = (self._installed_at - self._clicked_at <= _PROVIDER_LOOKBACK)[rows]
        return self._export(
            rows,
            self._installed_at[rows],
            media_sources=pc.if_else(ours, OUR_MEDIA_SOURCE, "organic"),
            touch_times=np.where(ours, (self._clicked_at + skews)[rows], _NEVER),
            click_ids=pc.if_else(ours & self._provider_has_click_id[rows], table["click_id"], None),
            events=table,
        )

    def _organic(self) -> pa.Table:
        rows, shown_at = self._without_install(_ORGANIC_SHARES)
        installed_at = shown_at + delays.INSTALL.draw(self._random, len(rows))
        return self._export(rows, installed_at, pa.repeat("organic", len(rows)), np.full(len(rows), _NEVER))

    def _others(self) -> pa.Table:
        """Another network's click came after our ad, and carries that network's own id."""
        rows, shown_at = self._without_install(_OTHER_NETWORK_SHARES)
        clicked_at = shown_at + _OTHER_NETWORK_CLICK.draw(self._random, len(rows))
        installed_at = clicked_at + delays.INSTALL.draw(self._random, len(rows))
        networks = draw_field(self._random, _OTHER_NETWORKS, len(rows)).values()
        click_ids = pa.array([self._random.bytes(8).hex() for _ in rows], pa.string())
        return self._export(rows, installed_at, networks, clicked_at, click_ids)

    def _view_throughs(self) -> pa.Table:
        rows, shown_at = self._without_install(_VIEW_THROUGH_SHARES)
        installed_at = shown_at + delays.VIEW_THROUGH.draw(self._random, len(rows))
        ours = pa.repeat(OUR_MEDIA_SOURCE, len(rows))
        return self._export(rows, installed_at, ours, shown_at, touch_type="impression")

    def _export(
        self,
        rows: Codes,
        installed_at: Times,
        media_sources: pa.Array,
        touch_times: Times,
        click_ids: pa.Array | None = None,
        touch_type: str = "click",
        events: pa.Table | None = None,
    ) -> pa.Table:
        """Rows under AppsFlyer's headers. Without `events`, each is its install, reported after the usual delay."""
        if events is None:
            arrived_at = installed_at + delays.PARTNER_REPORT.draw(self._random, len(rows))
            events = pa.table(
                {"event": pa.repeat("install", len(rows)), "time": installed_at, "arrived_at": arrived_at}
            )
        return pa.table(
            {
                "Attributed Touch Type": pc.if_else(np.isnat(touch_times), None, touch_type),
                "Attributed Touch Time": pa.array(touch_times).cast(pa.string()),
                "Install Time": pa.array(installed_at).cast(pa.string()),
                "Event Time": events["time"].cast(pa.string()),
                "Event Name": events["event"],
                "Media Source": media_sources,
                "Sub Param 1": pa.nulls(len(rows), pa.string()) if click_ids is None else click_ids,
                "Advertising ID": self._gps_adid.take(rows),
                "IDFA": pc.utf8_upper(self._idfa.take(rows)),
                "Platform": self._os.take(rows),
                "App ID": self._apps.take(rows),
                "arrived_at": events["arrived_at"],
            }
        )

    def _without_install(self, shares: tuple[float, float]) -> tuple[Codes, Times]:
        """A sample of the requests whose ad led to no install, and when each was served."""
        chances = np.where(np.isnat(self._clicked_at), *shares) * np.isnat(self._installed_at)
        rows = np.flatnonzero(self._random.random(len(chances)) < chances)
        return rows, self._truth["served_at"].to_numpy()[rows]

    def _first_arrivals(self, table: pa.Table) -> Times:
        first = np.full(len(self._truth), _NEVER)
        np.fmin.at(first, self._rows(table, "impression_id"), table["arrived_at"].to_numpy())
        return first

    def _rows(self, table: pa.Table, id_column: str) -> Codes:
        return self._events.request_rows(table[id_column])
