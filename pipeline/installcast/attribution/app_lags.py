"""A lag curve for each app, or for each campaign where no column names the app.

Most apps have too few installs for a curve of their own. So a few curves are fitted to all apps together, as a mixture,
and an app's curve is their mean under its posterior weights: with no installs that is the overall curve, and with many
the one that fits them. Each is the overall curve with its reverse hazard scaled in each of some bands of lags, which
allows any shape and, like the overall curve, is not misled by young clicks. A likelihood ratio test admits each
further curve.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from installcast.attribution.lag import LagCurve, curve_of, lag_cells, pooled_hazards, shares_of

Floats = NDArray[np.float64]

# The overall shares at which bands end. They are narrower at the top, where a few percent can span days.
_BAND_ENDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_PRIOR_OUTCOMES = 2  # with which each band's factor is held to 1
_MAX_CURVES = 8
_TEST_LEVEL = 0.001
_MAX_APPS = 5_000  # those with the most outcomes; their weights are kept in a manifest
_MAX_ROUNDS, _TOLERANCE = 200, 1e-3


class AppLags(BaseModel, frozen=True):
    curves: tuple[LagCurve, ...]
    weights: dict[str, tuple[float, ...]]  # of the curves, by app

    def reported_by(self, age_seconds: NDArray[Any], apps: pa.Array | pa.ChunkedArray, overall: LagCurve) -> Floats:
        """F of each row's app at its age. An app that is empty or not listed has the `overall` curve."""
        found = pc.index_in(apps.cast(pa.string()), pa.array(list(self.weights), pa.string())).fill_null(-1).to_numpy()
        weights = np.array(list(self.weights.values()))
        weights /= weights.sum(axis=1, keepdims=True)
        own = sum(weights[found, number] * curve.reported_by(age_seconds) for number, curve in enumerate(self.curves))
        return np.where(found < 0, overall.reported_by(age_seconds), np.minimum(own, 1))


class _Mixture(NamedTuple):
    factors: Floats  # (curves, bands)
    weights: Floats  # (apps, curves)
    log_likelihood: float


def estimate_app_lags(
    lag_seconds: NDArray[Any], age_seconds: NDArray[Any], apps: pa.Array | pa.ChunkedArray
) -> AppLags | None:
    """From the outcomes that `estimate_lag` takes, and each one's app. None where apps do not differ."""
    cells, ends = lag_cells(lag_seconds, age_seconds)
    hazards = pooled_hazards(cells, ends)
    names = _largest(apps.filter(pa.array(cells < ends)))
    if len(names) < 2:
        return None
    codes = pc.index_in(apps, names).fill_null(-1).to_numpy()
    kept = (cells < ends) & (codes >= 0)
    bands = np.unique(np.searchsorted(_BAND_ENDS, shares_of(hazards)), return_inverse=True)[1]
    seen, expected = _band_counts(codes[kept], cells[kept], ends[kept], hazards, bands)

    mixtures = (_fit_mixture(seen, expected, count) for count in range(1, min(_MAX_CURVES, len(names)) + 1))
    from scipy.special import chdtri  # slow to import, and of all tasks only building examples comes here

    cost = chdtri(seen.shape[1] + 1, _TEST_LEVEL) / 2
    best = max(mixtures, key=lambda mixture: mixture.log_likelihood - cost * len(mixture.factors))
    if len(best.factors) == 1:
        return None
    return AppLags(
        curves=tuple(curve_of(np.minimum(factors[bands] * hazards, 1)) for factors in best.factors),
        weights=dict(zip(names.to_pylist(), map(tuple, best.weights.round(3).tolist()), strict=True)),
    )


def _largest(apps: pa.Array | pa.ChunkedArray) -> pa.Array:
    counts = pa.Table.from_struct_array(pc.value_counts(apps.drop_null()))
    return counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"][:_MAX_APPS].combine_chunks()


def _band_counts(
    codes: NDArray[Any], cells: NDArray[np.intp], ends: NDArray[np.intp], hazards: Floats, bands: NDArray[np.intp]
) -> tuple[Floats, Floats]:
    """(apps, bands): the outcomes seen, and those that the overall hazards expect of the app's outcomes at risk."""
    entering, leaving = np.zeros((2, codes.max() + 1, len(hazards) + 1))
    np.add.at(entering, (codes, cells), 1)
    np.add.at(leaving, (codes, ends), 1)
    at_risk, firsts = np.cumsum(entering - leaving, axis=1)[:, :-1], np.unique(bands, return_index=True)[1]
    seen = entering[:, :-1] * (hazards > 0)  # a cell with too few at risk has no hazard to scale
    return np.add.reduceat(seen, firsts, axis=1), np.add.reduceat(at_risk * hazards, firsts, axis=1)


def _fit_mixture(seen: Floats, expected: Floats, count: int) -> _Mixture:
    """EM for Poisson counts. It starts from the apps in order of slowness, cut into parts with as many outcomes."""
    totals = seen.sum(axis=1)
    order = np.argsort((totals + _PRIOR_OUTCOMES) / (expected.sum(axis=1) + _PRIOR_OUTCOMES), kind="stable")
    # Roots, so that one large app does not take up several parts.
    sizes = np.sqrt(totals[order] + 1)
    weights = np.zeros((len(seen), count))
    weights[order, (count * (sizes.cumsum() - sizes / 2) / sizes.sum()).astype(int)] = 1
    last = -np.inf
    for _ in range(_MAX_ROUNDS):
        factors = (weights.T @ seen + _PRIOR_OUTCOMES) / (weights.T @ expected + _PRIOR_OUTCOMES)
        priors = (weights.sum(axis=0) + 1) / (len(seen) + count)
        joint = seen @ np.log(factors).T - expected @ factors.T + np.log(priors)
        of_apps = np.logaddexp.reduce(joint, axis=1, keepdims=True)
        weights, log_likelihood = np.exp(joint - of_apps), float(of_apps.sum())
        if abs(log_likelihood - last) < _TOLERANCE:
            break
        last = log_likelihood
    return _Mixture(factors, weights, log_likelihood)
