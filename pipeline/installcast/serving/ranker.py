"""The ranker as a Python class."""

import logging
import threading
import weakref
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from installcast.lake import Project
from installcast.model import Bundle
from installcast.serving.auction import outside_offer, run_auction
from installcast.serving.catalogue import update_ads
from installcast.serving.exploration import certain, explore
from installcast.serving.feature_tables import Row
from installcast.serving.loading import ServingData, load_serving_data
from installcast.serving.mapped_files import OwnCopies, release_freed_memory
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
    checked,
    rank_parts,
)
from installcast.serving.requested_ads import ad_rows, requested_ads, score_rows
from installcast.serving.routing import Router
from installcast.serving.score_log import ScoreLog

logger = logging.getLogger(__name__)

MAX_EXPLAINED_ADS = 100
MAX_ADS = "serving.max_ads"


class Ranker:
    """Scores and ranks ads with a project's champions. Any number of threads may share one.

    `day` fixes the day whose catalogue and snapshots are read, for replaying old requests; by default it is today.
    `copies` is for the service's own use.
    """

    def __init__(
        self, config: str | Path | Project, *, day: date | None = None, copies: OwnCopies | None = None
    ) -> None:
        self._project = config if isinstance(config, Project) else Project.open(config)
        self._settings, self._day = self._project.settings.serving, day
        self._refreshing = threading.Lock()
        self._problems: list[str] = []
        self._copies = copies or OwnCopies()
        self._swap_in(load_serving_data(self._project, day, ServingData(), copies=self._copies))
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
                data = load_serving_data(self._project, self._day, self._router.data, copies=self._copies)
                if is_new := not data.same_as(self._router.data):
                    self._swap_in(data)
                self._report(data.problems)
                self._copies.remove_unused()
            except Exception as error:  # whatever is wrong with the workspace or the network, ads must be served
                self._report([f"cannot refresh: {error}"])
                return False
            return is_new

    def update_ads(self, ads: Mapping[str, Any]) -> None:
        """Add, re-price or pause ads, by id. This ranker obeys at once, and others at their next refresh."""
        update_ads(self._project, checked({"ads": ads}, AdUpdates, self._settings.max_ads, MAX_ADS), self._day)
        self.refresh()

    def rank(self, request: RankRequest | Mapping[str, Any]) -> Ranking:
        """Run the auction among the request's ads, or else the whole catalogue, and any outside candidates."""
        router, settings = self._router, self._settings
        features, named, time, request_id, k, reserve, others = rank_parts(request, settings.max_ads, MAX_ADS)
        k, reserve = k or settings.top_k, settings.reserve_ecpm if reserve is None else reserve
        ads = requested_ads(router, features, time, named)
        outside = [outside_offer(str(each.id), each.ecpm) for each in others] if others else []
        if settings.exploration:
            groups = [*ads.bidders(), certain(outside)]
            winners, explored, propensity = explore(groups, k, reserve, settings.exploration, request_id)
        else:
            # One more than k, since the runner-up sets the last price. N1 was measured for top_k and no more.
            winners = run_auction(ads.offers(k + 1, k <= settings.top_k) + outside, k, reserve)
            explored, propensity = False, 1.0 if winners else None
        if router.has_shadows and (own := [winner for winner in winners if not winner.outside]):
            _add_shadows(router, ads.rows_of(own), own)
        skipped, reasons = ([name for name, _ in ads.skipped], dict(ads.skipped)) if ads.skipped else ([], {})
        ranking = Ranking(winners, ads.bucket, sorted(ads.unknown), skipped, reasons, explored, propensity)
        if self.score_log:
            self.score_log.ranked(request_id, ranking)
        return ranking

    def score(self, request: ScoreRequest | Mapping[str, Any]) -> Scores:
        """pCTR and pCVR of the request's ads, in order. With no ads, `features` is one whole row."""
        request = checked(request, ScoreRequest, self._settings.max_ads, MAX_ADS)
        router, rows, bucket = self._rows(request)
        unknown: set[str] = set()
        scored = score_rows(router, rows, bucket, unknown)
        if router.has_shadows:
            _add_shadows(router, rows, scored)
        scores = Scores(scored, bucket, sorted(unknown))
        if self.score_log and request.request_id:
            self.score_log.scored(request.request_id, scores)
        return scores

    def explain(self, request: ScoreRequest | Mapping[str, Any]) -> Explanations:
        """As `score`, with what each field and cross adds to the log odds."""
        router, rows, bucket = self._rows(checked(request, ScoreRequest, MAX_EXPLAINED_ADS, None))
        unknown: set[str] = set()
        explained = {}
        for vertical, positions in router.by_vertical(rows).items():
            scorer, own = router.scorer(vertical, bucket), [rows[position] for position in positions]
            for position, tasks in zip(positions, scorer.explain(own, unknown), strict=True):
                explained[position] = ExplainedAd(router.id_of(rows[position]), scorer.version, tasks)
        return Explanations([explained[position] for position in range(len(rows))], bucket, sorted(unknown))

    def _swap_in(self, data: ServingData) -> None:
        self._router = Router(self._project.settings, data, self._copies)
        release_freed_memory()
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

    def _rows(self, request: ScoreRequest) -> tuple[Router, list[Row], str]:
        router = self._router
        row = router.parser.request(request.features, request.time)
        rows = ad_rows(router, row, [{}] if request.ads is None else request.ads)
        return router, rows, router.buckets.of(row.get("user_id"))


def _add_shadows(router: Router, rows: Sequence[Row], ads: Sequence[ScoredAd | RankedAd]) -> None:
    for vertical, positions in router.by_vertical(rows).items():
        for bucket, scorer in router.shadows(vertical).items():
            probabilities = scorer.score([rows[position] for position in positions], set())
            for position, (pctr, pcvr, value) in zip(positions, probabilities, strict=True):
                ads[position].shadow[bucket] = ShadowScore(pctr, pcvr, scorer.version, value)


def _knows_its_uncertainty(bundle: Bundle) -> bool:
    return any(term.variances is not None for model in bundle.models.values() for term in model.tables)
