"""Which models answer each vertical and bucket. A router never changes, so one answers a request throughout."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from installcast.config import Settings
from installcast.config.serving import Serving
from installcast.registry import Release, with_global_fallback
from installcast.schema.errors import NotReadyError
from installcast.schema.roles import GLOBAL, Task
from installcast.serving.auction import BidReader
from installcast.serving.buckets import CONTROL, Buckets
from installcast.serving.catalogue import ad_column
from installcast.serving.feature_tables import Joins, Row
from installcast.serving.loading import ServingData
from installcast.serving.mapped_files import OwnCopies
from installcast.serving.request_parsing import RequestParser
from installcast.serving.row_encoding import TaskModel
from installcast.serving.scorers import CatalogueScorer, RowScorer, Shared

ROUNDED_BYTES = 128 << 20  # for the rounded rows of all verticals and buckets together
_NO_CHAMPION = "no champion serves this vertical, and there is no global one"


class Router:
    def __init__(self, settings: Settings, data: ServingData, copies: OwnCopies | None = None) -> None:
        self.data, self._copies = data, copies or OwnCopies()
        self.ad_column, self.bids = ad_column(settings), BidReader.of(settings)
        self.knows_ad_ids = bool(settings.tables.ads or settings.role_column("ad"))
        self.buckets = Buckets(data.states, settings.serving.bucket_salt)
        models = [model for bundle in data.bundles.values() for model in bundle.models.values()]
        models += [model.size for model in models if model.size]
        self.vertical_column = settings.role_column("vertical")
        self._vertical_is_the_ads = bool(data.vertical_table and data.vertical_table.lookup.on == self.ad_column)
        self._verticals = {vertical for vertical, _ in data.releases} | {GLOBAL}
        self._shared: dict[tuple[tuple[Task, str], ...], RowScorer] = {}
        self._scorers = {
            (vertical, bucket): scorer
            for vertical in self._verticals
            for bucket in self.buckets.names
            if (scorer := self._scorer_for(vertical, bucket, with_challenger=bucket in self._taking_traffic(vertical)))
        }
        self._shadows = {vertical: self._shadows_of(vertical) for vertical in self._verticals}
        self.has_shadows = any(self._shadows.values())
        self._catalogues = self._index_catalogue(settings.serving)
        pricing, *amounts = self.bids.columns
        texts = (self.ad_column, self.vertical_column, pricing)
        encoded = set.intersection(*[each.request_columns for each in self._catalogues.values()] or [set()])
        self.parser = RequestParser(settings, models, data.tables.values(), texts, amounts, encoded)

    def vertical_of(self, row: Row) -> str:
        """The vertical whose models answer: the row's own if it has any, or else `global`."""
        if self.vertical_column is None:
            return GLOBAL
        if self.data.vertical_table and self.vertical_column not in row:
            self.data.vertical_table.fill(row)
        vertical = row.get(self.vertical_column)
        return vertical if isinstance(vertical, str) and vertical in self._verticals else GLOBAL

    def by_vertical(self, rows: Sequence[Row]) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, row in enumerate(rows):
            positions.setdefault(self.vertical_of(row), []).append(position)
        return positions

    def id_of(self, row: Row) -> str | None:
        return None if (ad := row.get(self.ad_column)) is None else str(ad)

    def scorer(self, vertical: str, bucket: str) -> RowScorer:
        if (vertical, bucket) not in self._scorers:
            raise NotReadyError(_NO_CHAMPION)
        return self._scorers[vertical, bucket]

    def shadows(self, vertical: str) -> dict[str, RowScorer]:
        return self._shadows[vertical]

    def catalogue_scorers(self, row: Row, bucket: str) -> list[CatalogueScorer]:
        """The catalogue under the models that answer this request: one part, unless verticals divide the ads."""
        if self._vertical_is_the_ads:
            return [catalogue for (_, served), catalogue in self._catalogues.items() if served == bucket]
        if (catalogue := self._catalogues.get((self.vertical_of(row), bucket))) is None:
            raise NotReadyError(_NO_CHAMPION)
        return [catalogue]

    @property
    def ads_without_bid(self) -> int:
        """Ads of the catalogue that cannot bid."""
        counts = [catalogue.ads_without_bid for (_, bucket), catalogue in self._catalogues.items() if bucket == CONTROL]
        return sum(counts) if self._vertical_is_the_ads else max(counts, default=0)

    def _challengers(self, vertical: str) -> dict[str, float]:
        """Shares by bucket, of the vertical's own challengers and then of the global ones."""
        states = (self.data.states[name] for name in (GLOBAL, vertical) if name in self.data.states)
        return {bucket: challenger.share for state in states for bucket, challenger in state.challengers.items()}

    def _taking_traffic(self, vertical: str) -> set[str]:
        return {bucket for bucket, share in self._challengers(vertical).items() if share}

    def _shadows_of(self, vertical: str) -> dict[str, RowScorer]:
        shadowing = (bucket for bucket, share in self._challengers(vertical).items() if not share)
        scorers = {bucket: self._scorer_for(vertical, bucket, with_challenger=True) for bucket in shadowing}
        control = self._scorers.get((vertical, CONTROL))
        return {bucket: scorer for bucket, scorer in scorers.items() if scorer and scorer is not control}

    def _scorer_for(self, vertical: str, bucket: str, with_challenger: bool) -> RowScorer | None:
        """Within the vertical and within `global`, the bucket's challenger comes before the champion."""
        data = self.data
        in_shadow = not self._challengers(vertical).get(bucket)

        def releases_of(owner: str) -> dict[Task, Release]:
            releases = [data.releases.get((owner, CONTROL))]
            challenger = data.releases.get((owner, bucket)) if with_challenger and bucket != CONTROL else None
            if challenger and (in_shadow or data.states[owner].challengers[bucket].share):
                releases.append(challenger)
            return {task: release for release in releases if release for task in data.bundles[release.bundle].models}

        chosen = with_global_fallback(vertical, {owner: releases_of(owner) for owner in (vertical, GLOBAL)})
        served = {}
        for task, release in chosen.items():
            model = data.bundles[release.bundle].models[task]
            served[task] = TaskModel(release, model, Joins([data.tables[lookup] for lookup in model.lookups]))
        identity = tuple((task, each.release.bundle) for task, each in served.items())
        if served and identity not in self._shared:
            self._shared[identity] = RowScorer(served, self._part(served))
        return self._shared.get(identity)

    def _index_catalogue(self, settings: Serving) -> dict[tuple[str, str], CatalogueScorer]:
        catalogue = self.data.catalogue
        if catalogue is None:
            return {}
        # A demand field that the table lacks is left to the request.
        filled = {name: cells for name in catalogue.lookup.columns if _has_values(cells := catalogue.columns[name])}
        ads = pa.table({self.ad_column: catalogue.keys, **filled})
        parts = {
            (vertical, bucket): (scorer, vertical if self._vertical_is_the_ads else GLOBAL)
            for (vertical, bucket), scorer in self._scorers.items()
        }
        distinct, indexed = dict.fromkeys(parts.values()), {}
        tables = self.data.tables_key()
        rounded_bytes = 0 if settings.exploration else ROUNDED_BYTES // len(distinct)
        for scorer, vertical in distinct:
            own = self._ads_of(vertical, ads) if self._vertical_is_the_ads else ads
            shared = self._part(scorer.served, [tables, sorted(self._verticals), vertical, rounded_bytes])
            indexed[scorer, vertical] = CatalogueScorer(
                scorer, catalogue, own, self.bids, settings, rounded_bytes, shared
            )
        return {place: indexed[part] for place, part in parts.items()}

    def _part(self, served: Mapping[Any, TaskModel], of_ads: object = None) -> Shared:
        bundles = [(task, each.release.bundle) for task, each in served.items()]
        return partial(self._copies.get, ["packed", self.data.erasures, bundles, of_ads])

    def _ads_of(self, vertical: str, ads: pa.Table) -> pa.Table:
        assert self.data.vertical_table is not None
        named = self.data.vertical_table.join(ads)[self.vertical_column]
        has_own = pc.is_in(named, pa.array(sorted(self._verticals)))
        return ads.filter(pc.equal(pc.if_else(has_own, named, GLOBAL), vertical))


def _has_values(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count < len(column))
