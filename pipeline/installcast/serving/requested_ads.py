"""The ads of one request: ids of the catalogue, which is encoded already, or objects, which are scored row by row."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np

from installcast.schema.errors import InputError
from installcast.serving.auction import offer
from installcast.serving.exploration import Bidders, certain, deviations
from installcast.serving.feature_tables import FeatureTable, Row
from installcast.serving.kernels import Integers
from installcast.serving.messages import Columns, RankedAd, ScoredAd, Time
from installcast.serving.routing import Router

Ads = Sequence[str | int | dict[str, Any]]


class CatalogueAds:
    __slots__ = ("_eligible", "_parts", "_raw", "_router", "_row", "bucket", "skipped", "unknown")

    def __init__(self, router: Router, catalogue: FeatureTable, features: Columns, time: Time, ads: Ads | None) -> None:
        # Shadows score the winners from whole rows.
        parser = router.parser
        row, self._raw = (
            (parser.request(features, time), None) if router.has_shadows else parser.catalogue_request(features, time)
        )
        self.bucket = bucket = router.buckets.of(row.get("user_id"))
        self._router, self._row, self._parts = router, row, router.catalogue_scorers(row, bucket)
        self._eligible = None if ads is None else catalogue.positions(map(str, ads))
        self.skipped = [] if ads is None or self._eligible is None else self._without_bid(ads, self._eligible)
        self.unknown: set[str] = set()

    def offers(self, count: int, shortlist: bool) -> list[RankedAd]:
        """At least the best `count`."""
        offers = []
        for part in self._parts:
            offers += part.offers(
                self._row, self._raw, part.bidders_among(self._eligible), count, shortlist, self.unknown
            )
        return offers

    def bidders(self) -> list[Bidders]:
        return [
            part.all_bidders(self._row, self._raw, part.bidders_among(self._eligible), self.unknown)
            for part in self._parts
        ]

    def rows_of(self, winners: Sequence[RankedAd]) -> list[Row]:
        return ad_rows(self._router, self._row, [str(winner.id) for winner in winners])

    def _without_bid(self, ads: Ads, positions: Integers) -> list[tuple[str, str]]:
        """Each with the reason."""
        lacking = np.ones(len(positions), np.bool_)
        for part in self._parts:
            lacking &= part.bidder_at[positions] < 0
        if not len(places := lacking.nonzero()[0]):
            return []
        faults = ChainMap(*(part.faults for part in self._parts), {-1: "the catalogue lacks it"})
        return [
            (str(ads[place]), faults.get(position, "no champion serves its vertical"))
            for place, position in zip(places.tolist(), positions[places].tolist(), strict=True)
        ]


class InlineAds:
    def __init__(self, router: Router, row: Row, ads: Ads) -> None:
        self._router, self._rows = router, ad_rows(router, row, ads)
        self.bucket = bucket = router.buckets.of(row.get("user_id"))
        self.unknown: set[str] = set()
        scored = score_rows(router, self._rows, bucket, self.unknown)
        has = {"cvr": all(ad.pcvr is not None for ad in scored), "value": all(ad.value is not None for ad in scored)}
        self._bids = router.bids.read(self._rows, [task for task, served in has.items() if served])
        self._offers: list[RankedAd] = []
        self.skipped: list[tuple[str, str]] = []
        for position, (ad, bid) in enumerate(zip(scored, self._bids, strict=True)):
            self._offers.append(offer(ad.id, position, (ad.pctr, ad.pcvr, ad.value), bid, ad.model_version))
            if bid.fault:
                self.skipped.append((ad.id or f"ads.{position}", bid.fault))

    def offers(self, count: int, shortlist: bool) -> list[RankedAd]:
        return self._offers

    def bidders(self) -> list[Bidders]:
        found = np.zeros(len(self._rows))
        for vertical, positions in self._router.by_vertical(self._rows).items():
            scorer, own = self._router.scorer(vertical, self.bucket), [self._rows[each] for each in positions]
            variances = scorer.variances(own, [self._bids[each] for each in positions])
            found[positions] = deviations(scorer.probabilities(own, set()).T, variances)
        return [certain(self._offers)._replace(deviations=found)]

    def rows_of(self, winners: Sequence[RankedAd]) -> list[Row]:
        return [self._rows[winner.position or 0] for winner in winners]


def requested_ads(router: Router, features: Columns, time: Time, ads: Ads | None) -> CatalogueAds | InlineAds:
    if (catalogue := router.data.catalogue) and not (ads and dict in set(map(type, ads))):
        return CatalogueAds(router, catalogue, features, time, ads)
    row = router.parser.request(features, time)
    if ads is None:
        raise InputError("ads: missing; this project has no ads table, so the request must bring the ads")
    return InlineAds(router, row, ads)


def ad_rows(router: Router, row: Row, ads: Ads) -> list[Row]:
    """For each ad, the request's columns with the ad's own, and then the catalogue's for any still missing."""
    if not router.knows_ad_ids and not all(isinstance(ad, dict) for ad in ads):
        raise InputError("ads: this project has no ads table and no `ad` column, so give each ad as an object")
    rows = [row | own for own in router.parser.ads(ads, router.ad_column)]
    if catalogue := router.data.catalogue:
        for each in rows:
            catalogue.fill(each)
    return rows


def score_rows(router: Router, rows: Sequence[Row], bucket: str, unknown: set[str]) -> list[ScoredAd]:
    scored = {}
    for vertical, positions in router.by_vertical(rows).items():
        scorer = router.scorer(vertical, bucket)
        probabilities = scorer.score([rows[position] for position in positions], unknown)
        for position, (pctr, pcvr, value) in zip(positions, probabilities, strict=True):
            scored[position] = ScoredAd(router.id_of(rows[position]), pctr, pcvr, scorer.version, {}, value)
    return [scored[position] for position in range(len(rows))]
