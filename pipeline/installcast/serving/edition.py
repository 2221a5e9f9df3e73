"""Holdings made ready to answer. An edition never changes, so a request is answered by one from start to end."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from installcast.config import Settings
from installcast.schema.errors import NotReadyError
from installcast.schema.roles import GLOBAL, Task
from installcast.serving.auction import BidReader
from installcast.serving.buckets import CONTROL, Buckets
from installcast.serving.holdings import Holdings, ad_column
from installcast.serving.lineup import Lineup, Served, StockedLineup
from installcast.serving.packing import TASKS
from installcast.serving.reading import RowReader
from installcast.serving.tables import Joins, Row


class Edition:
    def __init__(self, settings: Settings, held: Holdings) -> None:
        self.held = held
        self.ad_column, self.bids = ad_column(settings), BidReader.of(settings)
        self.knows_ad_ids = bool(settings.tables.ads or settings.role_column("ad"))
        self.buckets = Buckets(held.slots, settings.serving.bucket_salt)
        models = [model for bundle in held.bundles.values() for model in bundle.models.values()]
        self.reader = RowReader(settings, models, held.tables.values(), amounts=self.bids.columns[1:])
        self.vertical_column = settings.role_column("vertical")
        self._vertical_is_the_ads = bool(held.placing and held.placing.lookup.on == self.ad_column)
        self._verticals = {vertical for vertical, _ in held.releases} | {GLOBAL}
        self._shared: dict[tuple[tuple[Task, str], ...], Lineup] = {}
        self._lineups = {
            (vertical, bucket): lineup
            for vertical in self._verticals
            for bucket in self.buckets.names
            if (lineup := self._line_up(vertical, bucket, with_challenger=bucket in self._taking_traffic(vertical)))
        }
        self._shadows = {vertical: self._shadows_of(vertical) for vertical in self._verticals}
        self.has_shadows = any(self._shadows.values())
        self._stocks = self._stock(settings.serving.folded_crosses)

    def vertical_of(self, row: Row) -> str:
        """The vertical whose models answer: the row's own if it has any, or else `global`."""
        if self.vertical_column is None:
            return GLOBAL
        if self.held.placing and self.vertical_column not in row:
            self.held.placing.fill(row)
        vertical = row.get(self.vertical_column)
        return vertical if isinstance(vertical, str) and vertical in self._verticals else GLOBAL

    def lineup(self, vertical: str, bucket: str) -> Lineup:
        if (vertical, bucket) not in self._lineups:
            raise NotReadyError("no champion serves this vertical, and there is no global one")
        return self._lineups[vertical, bucket]

    def shadows(self, vertical: str) -> dict[str, Lineup]:
        return self._shadows[vertical]

    def stocks(self, row: Row, bucket: str) -> list[StockedLineup]:
        """The catalogue under the models that answer this request: one part, unless verticals divide the ads."""
        if self._vertical_is_the_ads:
            return [stock for (_, served), stock in self._stocks.items() if served == bucket]
        vertical = self.vertical_of(row)
        self.lineup(vertical, bucket)
        return [self._stocks[vertical, bucket]]

    @property
    def idle_ads(self) -> int:
        """Ads of the catalogue that cannot bid."""
        counts = [stock.idle_ads for (_, bucket), stock in self._stocks.items() if bucket == CONTROL]
        return sum(counts) if self._vertical_is_the_ads else max(counts, default=0)

    def _challengers(self, vertical: str) -> dict[str, float]:
        """Shares by bucket, of the vertical's own challengers and then of the global ones."""
        slots = (self.held.slots[name] for name in (GLOBAL, vertical) if name in self.held.slots)
        return {bucket: challenger.share for slot in slots for bucket, challenger in slot.challengers.items()}

    def _taking_traffic(self, vertical: str) -> set[str]:
        return {bucket for bucket, share in self._challengers(vertical).items() if share}

    def _shadows_of(self, vertical: str) -> dict[str, Lineup]:
        idle = (bucket for bucket, share in self._challengers(vertical).items() if not share)
        lineups = {bucket: self._line_up(vertical, bucket, with_challenger=True) for bucket in idle}
        control = self._lineups.get((vertical, CONTROL))
        return {bucket: lineup for bucket, lineup in lineups.items() if lineup and lineup is not control}

    def _line_up(self, vertical: str, bucket: str, with_challenger: bool) -> Lineup | None:
        """Each task is served by the first release that has a model for it: the vertical's before the global."""
        held, served = self.held, {}
        buckets = (bucket, CONTROL) if with_challenger else (CONTROL,)
        in_shadow = not self._challengers(vertical).get(bucket)
        places: Iterable[tuple[str, str]] = [
            (owner, each)
            for owner in (vertical, GLOBAL)
            for each in buckets
            if (owner, each) in held.releases
            and (each == CONTROL or in_shadow or held.slots[owner].challengers[each].share)
        ]
        for task in TASKS:
            for release in (held.releases[place] for place in places):
                if model := held.bundles[release.bundle].models.get(task):
                    served[task] = Served(release, model, Joins([held.tables[lookup] for lookup in model.lookups]))
                    break
        identity = tuple((task, each.release.bundle) for task, each in served.items())
        if served and identity not in self._shared:
            self._shared[identity] = Lineup(served)
        return self._shared.get(identity)

    def _stock(self, folded_crosses: int | None) -> dict[tuple[str, str], StockedLineup]:
        catalogue = self.held.catalogue
        if catalogue is None:
            return {}
        # A demand field that the table lacks is left to the request.
        filled = {name: cells for name in catalogue.lookup.columns if _has_values(cells := catalogue.columns[name])}
        ads = pa.table({self.ad_column: catalogue.keys, **filled})
        stocks, shared = {}, {}
        for (vertical, bucket), lineup in self._lineups.items():
            part = (lineup, vertical if self._vertical_is_the_ads else GLOBAL)
            if part not in shared:
                own = self._ads_of(vertical, ads) if self._vertical_is_the_ads else ads
                shared[part] = StockedLineup(lineup, own, self.ad_column, self.bids, folded_crosses)
            stocks[vertical, bucket] = shared[part]
        return stocks

    def _ads_of(self, vertical: str, ads: pa.Table) -> pa.Table:
        assert self.held.placing is not None
        named = self.held.placing.join(ads)[self.vertical_column]
        has_own = pc.is_in(named, pa.array(sorted(self._verticals)))
        return ads.filter(pc.equal(pc.if_else(has_own, named, GLOBAL), vertical))


def _has_values(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count < len(column))
