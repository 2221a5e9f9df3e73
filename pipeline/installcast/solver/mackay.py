"""MacKay's evidence rule, which finds each field's L2 penalty with no held-out rows."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from installcast.solver.design import Design, Fit


def mackay_penalties(
    design: Design,
    fitted: Fit,
    row_curvatures: NDArray[np.float64],
    l2: NDArray[np.float64],
    prior_l2: ArrayLike,
    prior_count: float,
) -> NDArray[np.float64]:
    """One update of `l2`, with which `fitted` was fitted: (number of well-determined weights) / |weights|^2.

    It quiets a field of noise and frees a field of large effects, which one shared penalty cannot do at once. It
    overstates the penalty of fields that overlap, so `prior_count` weights' worth of evidence ties each to `prior_l2`.
    """
    curvatures = (np.bincount(codes, row_curvatures) for codes in design.columns)
    determined = np.array([np.sum(each / (each + penalty)) for each, penalty in zip(curvatures, l2, strict=True)])
    squares = np.array([np.square(weights).sum() for weights in fitted.weights])
    return np.asarray((determined + prior_count) / (squares + prior_count / np.asarray(prior_l2)))
