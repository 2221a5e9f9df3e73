"""The ranker as a Python class."""

import logging
import threading
import weakref
from collections import ChainMap
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from installcast.lake import Project
from installcast.model import Bundle
from installcast.schema.errors import InputError
from installcast.serving.auction import Bid, offer, outside_offer, run_auction
from installcast.serving.catalogue import update_ads
from installcast.serving.exploration import Bidders, certain, deviations, explore
from installcast.serving.feature_tables import FeatureTable, Row
from installcast.serving.kernels import Indices
from installcast.serving.loading import ServingData, load_serving_data
from installcast.serving.messages import (
    AdUpdates,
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
from installcast.serving.score_log import ScoreLog
from installcast.serving.scorers import CatalogueScorer
from installcast.solver.kernels import Doubles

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
        self.score_log: ScoreLog | None = None
        if self._settings.score_log:
            self.score_log = ScoreLog(self._project.lake.storage, self._settings.score_log_seconds, day)
            weakref.finalize(self, self.score_log.close)  # which also runs when Python exits

    def close(self) -> None:
        """Write what is left of the score log."""
        if self.score_log:
            self.score_log.close()

    @property
    def problems(self) -> list[str]:
        """Why something older is served than the workspace asks for, as of the last refresh, or is not logged."""
        unlogged = self.score_log.problem if self.score_log else None
        return [*self._problems, *filter(None, [unlogged])]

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

    def update_ads(self, ads: Mapping[str, Any]) -> None:
        """Add, re-price or pause ads, by id. This ranker obeys at once, and others at their next refresh."""
        try:
            updates = AdUpdates.model_validate({"ads": ads})
        except ValidationError as error:
            raise refusal(error) from None
        update_ads(self._project, updates, self._day)
        self.refresh()

    def rank(self, request: RankRequest | Mapping[str, Any]) -> Ranking:
        """Run the auction among the request's ads, or else the whole catalogue, and any outside candidates."""
        request, router, settings = self._checked(request, RankRequest), self._router, self._settings
        row = router.parser.request(request.features, request.time)
        bucket, k = router.buckets.of(row.get("user_id")), request.k or settings.top_k
        unknown: set[str] = set()
        rows: list[Row] = []
        offers: list[RankedAd] = []
        uncertain: list[Bidders] = []
        if router.data.catalogue and not (request.ads and dict in set(map(type, request.ads))):
            parts = router.catalogue_scorers(row, bucket)
            bidding, skipped = _catalogue_bidders(router.data.catalogue, parts, request.ads)
            for part, ads in zip(parts, bidding, strict=True):
                if settings.exploration:
                    uncertain.append(part.all_bidders(row, ads, unknown))
                else:
                    # One more than k, since the runner-up sets the last price. N1 was measured for top_k and no more.
                    offers += part.offers(row, ads, k + 1, k <= settings.top_k, unknown)
        elif request.ads is None:
            raise InputError("ads: missing; this project has no ads table, so the request must bring the ads")
        else:
            rows = _ad_rows(router, row, request.ads)
            offers, bids = _inline_offers(router, rows, bucket, unknown)
            names = (each.id or f"ads.{each.position}" for each in offers)
            skipped = [(name, bid.fault) for name, bid in zip(names, bids, strict=True) if bid.fault]
            if settings.exploration:
                offers, uncertain = [], [certain(offers)._replace(deviations=_deviations(router, rows, bucket, bids))]
        if request.outside:
            offers += [outside_offer(str(candidate.id), candidate.ecpm) for candidate in request.outside]
        reserve = settings.reserve_ecpm if request.reserve_ecpm is None else request.reserve_ecpm
        if settings.exploration:
            groups = [*uncertain, certain(offers)]
            winners, explored, propensity = explore(groups, k, reserve, settings.exploration, request.request_id)
        else:
            winners = run_auction(offers, k, reserve)
            explored, propensity = False, 1.0 if winners else None
        if router.has_shadows and (own := [winner for winner in winners if not winner.outside]):
            shown = [rows[winner.position or 0] for winner in own] if rows else _ad_rows(router, row, _ids(own))
            _add_shadows(router, shown, own)
        names_skipped, reasons = ([name for name, _ in skipped], dict(skipped)) if skipped else ([], {})
        ranking = Ranking(winners, bucket, sorted(unknown), names_skipped, reasons, explored, propensity)
        if self.score_log:
            self.score_log.ranked(request.request_id, ranking)
        return ranking

    def score(self, request: ScoreRequest | Mapping[str, Any]) -> Scores:
        """pCTR and pCVR of the request's ads, in order. With no ads, `features` is one whole row."""
        request = self._checked(request, ScoreRequest)
        router, rows, bucket = self._rows(request)
        unknown: set[str] = set()
        scored = _score(router, rows, bucket, unknown)
        if router.has_shadows:
            _add_shadows(router, rows, scored)
        scores = Scores(scored, bucket, sorted(unknown))
        if self.score_log and request.request_id:
            self.score_log.scored(request.request_id, scores)
        return scores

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
        if self._settings.exploration and not any(map(_knows_its_uncertainty, data.bundles.values())):
            logger.warning("serving.exploration has no effect until a model of the joint method with ad fields serves")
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


def _catalogue_bidders(
    catalogue: FeatureTable, parts: Sequence[CatalogueScorer], ads: Sequence[object] | None
) -> tuple[list[Indices], list[tuple[str, str]]]:
    """Each part's bidders among `ads`, and the other ads with the reason for each."""
    eligible = None if ads is None else catalogue.positions(map(str, ads))
    bidding = [part.bidders_among(eligible) for part in parts]
    if not ads or eligible is None or sum(map(len, bidding)) == len(ads):
        return bidding, []
    skipped = np.flatnonzero(np.all([part.bidder_at[eligible] < 0 for part in parts], axis=0))
    faults = ChainMap(*(part.faults for part in parts), {-1: "the catalogue lacks it"})
    return bidding, [
        (str(ads[place]), faults.get(position, "no champion serves its vertical"))
        for place, position in zip(skipped.tolist(), eligible[skipped].tolist(), strict=True)
    ]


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
        for position, (pctr, pcvr, value) in zip(positions, probabilities, strict=True):
            scored[position] = ScoredAd(_id_of(router, rows[position]), pctr, pcvr, scorer.version, {}, value)
    return [scored[position] for position in range(len(rows))]


def _inline_offers(
    router: Router, rows: Sequence[Row], bucket: str, unknown: set[str]
) -> tuple[list[RankedAd], list[Bid]]:
    scored = _score(router, rows, bucket, unknown)
    has = {"cvr": all(ad.pcvr is not None for ad in scored), "value": all(ad.value is not None for ad in scored)}
    bids = router.bids.read(rows, [task for task, served in has.items() if served])
    offers = [
        offer(ad.id, position, (ad.pctr, ad.pcvr, ad.value), bid, ad.model_version)
        for position, (ad, bid) in enumerate(zip(scored, bids, strict=True))
    ]
    return offers, bids


def _deviations(router: Router, rows: Sequence[Row], bucket: str, bids: Sequence[Bid]) -> Doubles:
    found = np.zeros(len(rows))
    for vertical, positions in _by_vertical(router, rows).items():
        scorer, own = router.scorer(vertical, bucket), [rows[position] for position in positions]
        variances = scorer.variances(own, [bids[position] for position in positions])
        found[positions] = deviations(scorer.probabilities(own, set()).T, variances)
    return found


def _add_shadows(router: Router, rows: Sequence[Row], ads: Sequence[ScoredAd | RankedAd]) -> None:
    for vertical, positions in _by_vertical(router, rows).items():
        for bucket, scorer in router.shadows(vertical).items():
            probabilities = scorer.score([rows[position] for position in positions], set())
            for position, (pctr, pcvr, value) in zip(positions, probabilities, strict=True):
                ads[position].shadow[bucket] = ShadowScore(pctr, pcvr, scorer.version, value)


def _knows_its_uncertainty(bundle: Bundle) -> bool:
    return any(term.variances is not None for model in bundle.models.values() for term in model.tables)


def _id_of(router: Router, row: Row) -> str | None:
    return None if (ad := row.get(router.ad_column)) is None else str(ad)


def _ids(ads: Sequence[RankedAd]) -> list[str]:
    return [str(ad.id) for ad in ads]
