"""Grouping the values of a high-arity field by the company that they keep. No label is read, so none can leak."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from installcast.model import Codes, Vocabulary

_MAX_COMPANION_VALUES = 500
_MAX_FITTED_VALUES = 20_000
_DIMENSIONS = 32
# Small enough that frequency only parts values whose company is alike.
_FREQUENCY_WEIGHT = 0.01


def cluster_vocabulary(column: pa.Array, companions: Sequence[pa.Array], clusters: int, min_count: int) -> Vocabulary:
    """Give the values seen `min_count` times at most `clusters` codes, by k-means on what they occur with.

    `companions` are other fields of the same rows. A value's profile is the square root of its distribution over each
    companion, which makes distances Hellinger's. Codes are numbered by their commonest value.
    """
    vocabulary = Vocabulary.learn(column, min_count)
    if vocabulary.size - 1 <= clusters:
        return vocabulary
    codes = vocabulary.encode(column)
    counts = np.bincount(codes, minlength=vocabulary.size)[1:]
    with threadpool_limits(1):  # sums across threads would vary from run to run
        profiles = [_profile(codes, vocabulary.size, companion) for companion in companions]
        points = np.column_stack([_FREQUENCY_WEIGHT * np.log(counts), *([_reduce(profiles)] if profiles else [])])
        labels = _k_means(points.round(6), counts, clusters)
    _, first_members, members = np.unique(labels, return_index=True, return_inverse=True)
    cluster_of = (np.argsort(np.argsort(first_members)) + 1)[members].astype(np.int32)
    return Vocabulary(vocabulary.values, cluster_of[vocabulary.codes - 1])


def _profile(codes: Codes, size: int, companion: pa.Array) -> Any:
    """A sparse matrix (values, the companion's common values), with the companion's rare values pooled."""
    common = Vocabulary.learn(companion, max(1, len(codes) // _MAX_COMPANION_VALUES))
    together = sparse.csr_matrix((np.ones(len(codes)), (codes, common.encode(companion))), shape=(size, common.size))
    return normalize(together[1:], "l1").sqrt()


def _reduce(profiles: Sequence[Any]) -> NDArray[np.float64]:
    joined = sparse.hstack(profiles, format="csr")
    if min(joined.shape) <= _DIMENSIONS:
        return np.asarray(joined.toarray())
    return np.asarray(TruncatedSVD(_DIMENSIONS, random_state=0).fit(joined[:_MAX_FITTED_VALUES]).transform(joined))


def _k_means(points: NDArray[np.float64], counts: NDArray[np.int64], clusters: int) -> NDArray[np.int32]:
    """Place the centres among the commonest values, whose profiles are the surest, and assign every value."""
    fitted = points[:_MAX_FITTED_VALUES]
    model = KMeans(min(clusters, len(np.unique(fitted, axis=0))), max_iter=50, random_state=0)
    return np.asarray(model.fit(fitted, sample_weight=np.sqrt(counts[:_MAX_FITTED_VALUES])).predict(points))
