"""Every kind of artifact, upstream first."""

from typing import Any

from installcast.attribution import ATTRIBUTED
from installcast.crosses.pool import POOLS, PROPOSALS
from installcast.datasets.artifact import DAY_EXAMPLES, EXAMPLES
from installcast.experiments.analysis import ANALYSES
from installcast.features.artifact import AGGREGATES, SNAPSHOTS
from installcast.features.topics import TOPICS
from installcast.ingest import FILES
from installcast.lake import ADMITTED, EVENTS, Kind
from installcast.model.candidate import CANDIDATES
from installcast.quality import DAY_CHECKS, FEATURE_CHECKS, HISTORY_CHECKS
from installcast.registry.ad_changes import ADDED_ADS
from installcast.registry.updates import UPDATES
from installcast.release.backtest import BACKTESTS
from installcast.release.records import GATES, MONITORING
from installcast.training.refit import REFITS
from installcast.training.resplit import RESPLITS

_IN_ORDER: tuple[Kind[Any, Any], ...] = (
    *(FILES, ADDED_ADS, EVENTS, DAY_CHECKS, HISTORY_CHECKS, ADMITTED, ATTRIBUTED),
    *(TOPICS, AGGREGATES, SNAPSHOTS, FEATURE_CHECKS),
    *(DAY_EXAMPLES, EXAMPLES),
    *(MONITORING, PROPOSALS, POOLS, CANDIDATES, REFITS, RESPLITS, GATES, BACKTESTS, ANALYSES),
    UPDATES,
)
KINDS = {kind.name: kind for kind in _IN_ORDER}


def kind_of(path: str) -> Kind[Any, Any]:
    """The declaration behind a step's or a manifest's `kind`."""
    return KINDS[path.partition("/")[0]]
