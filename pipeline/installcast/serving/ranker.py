"""The ranker as a Python class."""

import logging
import threading
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from installcast.lake import Project
from installcast.schema.errors import InputError
from installcast.serving.auction import offer, outside_offer, run_auction
from installcast.serving.feature_tables import Row
from installcast.serving.loading import ServingData, load_serving_data
from installcast.serving.messages import (
    ExplainedAd,
    Explanations,
    RankedAd,
    Ranking,
    RankRequest,
    ScoredAd,
    ScoreRequest,
    Scores,
    ShadowScore,
    refusal,
)
from installcast.serving.routing import Router

logger = logging.getLogger(__name__)

MAX_EXPLAINED_ADS = 100
Request = TypeVar("Request", bound=ScoreRequest)


class Ranker:
    """Scores and ranks ads with a project's champions. Any number of threads may share one.

    `day` fixes the day whose catalogue and snapshots are read, for replaying old requests; by default it is today.
    """

    def __init__(self, config: str | Path | Project, *, day: date | None = None) -> None:
        self._project = config if isinstance(config, Project) else Project.open(config)
        self._settings, self._day = self._project.settings.serving, day
        self._refreshing = threading.Lock()
        self._problems: list[str] = []
        self._swap_in(load_serving_data(self._project, day, ServingData()))

    @property
    def problems(self) -> list[str]:
        """Why something older is served than the workspace asks for, as of the last refresh."""
        return list(self._problems)

    @property
    def data(self) -> ServingData:
        """What is served now. For the service's own use: its shape may change between releases."""
        return self._router.data

    def refresh(self) -> bool:
        """Load new champions, catalogue and snapshots, and say whether there were any. Never raises."""
        with self._refreshing:
            try:
                data = load_serving_data(self._project, self._day, self._router.data)
                if not data.same_as(self._router.data):
                    self._swap_in(data)
                    return True
                self._report(data.problems)
            except Exception as error:  # whatever is wrong with the workspace or the network, ads must be served
                self._report([f"cannot refresh: {error}"])
            return False

    def rank(self, request: RankRequest | Mapping[str, Any]) -> Ranking:
        """Run the auction among the request's ads, or else the whole catalogue, and any outside candidates."""
        request, router = self._checked(request, RankRequest), self._router
        row = router.parser.request(request.features, request.time)
        bucket, k = router.buckets.of(row.get("user_id")), request.k or self._settings.top_k
        unknown: set[str] = set()
        rows: list[Row] = []
        if router.data.catalogue and not (request.ads and dict in set(map(type, request.ads))):
            offers, skipped = self._catalogue_offers(router, request, row, bucket, k, unknown)
        elif request.ads is None:
            raise InputError("ads: missing; this project has no ads table, so the request must bring the ads")
        else:
            rows = _ad_rows(router, row, request.ads)
            offers, skipped = _inline_offers(router, rows, bucket, unknown)
        if request.outside:
            offers += [outside_offer(str(candidate.id), candidate.ecpm) for candidate in request.outside]
        reserve = self._settings.reserve_ecpm if request.reserve_ecpm is None else request.reserve_ecpm
        winners = run_auction(offers, k, reserve)
        if router.has_shadows and (own := [winner for winner in winners if not winner.outside]):
            shown = [rows[winner.position or 0] for winner in own] if rows else _ad_rows(router, row, _ids(own))
            _add_shadows(router, shown, own)
        return Ranking(winners, bucket, sorted(unknown), skipped)

    def score(self, request: ScoreRequest | Mapping[str, Any]) -> Scores:
        """pCTR and pCVR of the request's ads, in order. With no ads, `features` is one whole row."""
        router, rows, bucket = self._rows(self._checked(request, ScoreRequest))
        unknown: set[str] = set()
        scored = _score(router, rows, bucket, unknown)
        if router.has_shadows:
            _add_shadows(router, rows, scored)
        return Scores(scored, bucket, sorted(unknown))

    def explain(self, request: ScoreRequest | Mapping[str, Any]) -> Explanations:
        """As `score`, with what each field and cross adds to the log odds."""
        router, rows, bucket = self._rows(self._checked(request, ScoreRequest, MAX_EXPLAINED_ADS))
        unknown: set[str] = set()
        scorers = [router.scorer(router.vertical_of(row), bucket) for row in rows]
        explained = [
            ExplainedAd(_id_of(router, row), scorer.version, scorer.explain(row, unknown))
            for row, scorer in zip(rows, scorers, strict=True)
        ]
        return Explanations(explained, bucket, sorted(unknown))

    def _swap_in(self, data: ServingData) -> None:
        self._router = Router(self._project.settings, data)
        self._report(data.problems)
        if left_out := self._router.ads_without_bid:
            logger.warning(
                "%s ads of the catalogue have no usable bid or pricing type, and are left out", f"{left_out:,}"
            )

    def _report(self, problems: list[str]) -> None:
        for problem in set(problems) - set(self._problems):
            logger.warning("%s", problem)
        self._problems = problems

    def _checked(self, given: Request | Mapping[str, Any], kind: type[Request], most: int | None = None) -> Request:
        try:
            request = kind.model_validate(given)  # which returns an instance as it is
        except ValidationError as error:
            raise refusal(error) from None
        if request.ads and len(request.ads) > (limit := most or self._settings.max_ads):
            raise InputError(f"ads: more than {limit:,}{'' if most else ', which is serving.max_ads'}")
        return request

    def _rows(self, request: ScoreRequest) -> tuple[Router, list[Row], str]:
        router = self._router
        row = router.parser.request(request.features, request.time)
        rows = _ad_rows(router, row, [{}] if request.ads is None else request.ads)
        return router, rows, router.buckets.of(row.get("user_id"))

    def _catalogue_offers(
        self, router: Router, request: RankRequest, row: Row, bucket: str, k: int, unknown: set[str]
    ) -> tuple[list[RankedAd], list[str]]:
        assert router.data.catalogue is not None
        eligible = None if request.ads is None else router.data.catalogue.positions(map(str, request.ads))
        offers, bidding, parts = [], 0, router.catalogue_scorers(row, bucket)
        for part in parts:
            bidders = part.bidders_among(eligible)
            # One more than k, since the runner-up sets the last price. N1 was measured for top_k and no more.
            offers += part.offers(row, bidders, k + 1, k <= self._settings.top_k, unknown)
            bidding += len(bidders)
        if not request.ads or bidding == len(request.ads):
            return offers, []
        skipped = np.ones(len(request.ads), np.bool_)
        for part in parts:
            skipped &= part.bidder_at[eligible] < 0
        return offers, [str(request.ads[position]) for position in np.flatnonzero(skipped).tolist()]


def _ad_rows(router: Router, row: Row, ads: Sequence[str | int | dict[str, Any]]) -> list[Row]:
    """For each ad, the request's columns with the ad's own, and then the catalogue's for any still missing."""
    if not router.knows_ad_ids and not all(isinstance(ad, dict) for ad in ads):
        raise InputError("ads: this project has no ads table and no `ad` column, so give each ad as an object")
    rows = [row | (router.parser.columns(ad) if isinstance(ad, dict) else {router.ad_column: str(ad)}) for ad in ads]
    if catalogue := router.data.catalogue:
        for each in rows:
            catalogue.fill(each)
    return rows


def _by_vertical(router: Router, rows: Sequence[Row]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, row in enumerate(rows):
        positions.setdefault(router.vertical_of(row), []).append(position)
    return positions


def _score(router: Router, rows: Sequence[Row], bucket: str, unknown: set[str]) -> list[ScoredAd]:
    scored = {}
    for vertical, positions in _by_vertical(router, rows).items():
        scorer = router.scorer(vertical, bucket)
        probabilities = scorer.score([rows[position] for position in positions], unknown)
        for position, (pctr, pcvr) in zip(positions, probabilities, strict=True):
            scored[position] = ScoredAd(_id_of(router, rows[position]), pctr, pcvr, scorer.version)
    return [scored[position] for position in range(len(rows))]


def _inline_offers(
    router: Router, rows: Sequence[Row], bucket: str, unknown: set[str]
) -> tuple[list[RankedAd], list[str]]:
    scored = _score(router, rows, bucket, unknown)
    bids = router.bids.read(rows, has_cvr=all(ad.pcvr is not None for ad in scored))
    offers = [
        offer(ad.id, position, ad.pctr, ad.pcvr, bid, ad.model_version)
        for position, (ad, bid) in enumerate(zip(scored, bids, strict=True))
    ]
    return offers, [each.id or f"ads.{each.position}" for each in offers if not each.bid]


def _add_shadows(router: Router, rows: Sequence[Row], ads: Sequence[ScoredAd | RankedAd]) -> None:
    for vertical, positions in _by_vertical(router, rows).items():
        for bucket, scorer in router.shadows(vertical).items():
            probabilities = scorer.score([rows[position] for position in positions], set())
            for position, (pctr, pcvr) in zip(positions, probabilities, strict=True):
                ads[position].shadow[bucket] = ShadowScore(pctr, pcvr, scorer.version)


def _id_of(router: Router, row: Row) -> str | None:
    return None if (ad := row.get(router.ad_column)) is None else str(ad)


def _ids(ads: Sequence[RankedAd]) -> list[str]:
    return [str(ad.id) for ad in ads]
