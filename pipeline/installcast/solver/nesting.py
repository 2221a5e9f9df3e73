"""Moves weight between a field and a coarser one that it decides, such as a creative and its campaign.

Adding to a campaign and taking as much from its creatives changes no margin, only the penalty. Steps in one field at
a time crawl along such valleys, while one step along the valley reaches its lowest point.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from installcast.solver.design import Codes
from installcast.solver.kernels import LARGEST_STEP, Doubles, Singles, kernel, row_derivatives
from installcast.solver.objective import FieldState

Positions = NDArray[np.int32]

SAMPLE_ROWS = 4096
MOST_LOOSE_SHARE = 0.1  # With more loose rows the valley is steep enough for ordinary steps.
MOST_TRIES = 2  # For each field, since a try reads every row. A cross has two parents.
UNSEEN, LOOSE = -1, -2


@dataclass(frozen=True)
class Nesting:
    """`owners[code]` is the parent code on every row of that child code.

    A child code under several parents, as the pruned code 0 usually is, has none, and its rows are loose.
    """

    child: FieldState
    parent: FieldState
    owners: Positions
    loose_rows: Positions
    loose_parents: Positions


def find_nestings(fields: Sequence[FieldState]) -> list[Nesting]:
    """Find nested pairs, finest first, among L2-only fields given coarsest first."""
    fields = [field for field in fields if _is_ridge(field) and len(field.weights) > 1]
    if len(fields) < 2:
        return []
    stride = -(-len(fields[0].codes) // SAMPLE_ROWS)
    sample = np.array([field.codes[::stride] for field in fields], np.int32)
    nestings: list[Nesting] = []
    ancestors: list[set[int]] = []
    for index, child in enumerate(fields):
        ancestors.append(set())
        candidates = _likely_parents(sample, index, len(child.weights))
        untried = (parent for parent in candidates if parent not in ancestors[-1])
        for _, parent in zip(range(MOST_TRIES), untried, strict=False):
            if nesting := _nest(child, fields[parent]):
                nestings.append(nesting)
                ancestors[-1] |= {parent, *ancestors[parent]}
    return nestings[::-1]


def rebalance(intercept: FieldState, fields: Sequence[FieldState], nestings: Sequence[Nesting], state: Singles) -> None:
    """Step along each nesting, then hand each field's mean weight to the intercept, which costs no penalty."""
    for nesting in nestings:
        child, parent = nesting.child, nesting.parent
        loose = (nesting.loose_rows, nesting.loose_parents)
        _step_along(child.weights, child.l2, parent.weights, parent.l2, nesting.owners, *loose, state)
    for field in filter(_is_ridge, fields):
        mean = field.weights.sum() / len(field.weights)
        field.weights[:] -= mean
        intercept.weights[:] += mean


def _is_ridge(field: FieldState) -> bool:
    return field.l2 > 0 and field.l1 == 0


def _nest(child: FieldState, parent: FieldState) -> Nesting | None:
    owners = _find_owners(child.codes, parent.codes, len(child.weights))
    loose_rows = _loose_rows(child.codes, owners) if (owners == LOOSE).any() else np.empty(0, np.int32)
    if len(loose_rows) > MOST_LOOSE_SHARE * len(child.codes):
        return None
    return Nesting(child, parent, owners, loose_rows, parent.codes[loose_rows].astype(np.int32))


@kernel
def _likely_parents(sample: Positions, child: int, size: int) -> list[int]:
    """Earlier fields, finest first, that nearly always repeat when the child does. `sample` is (fields, rows)."""
    last_row = np.full(size, UNSEEN, np.int32)
    repeats = []
    pruned = 0
    for row, code in enumerate(sample[child]):
        pruned += code == 0
        if code and last_row[code] != UNSEEN:
            repeats.append((row, last_row[code]))
        last_row[code] = row
    parents = []
    # In a field of few codes, code 0 may well be an ordinary value that nests like the others.
    if len(repeats) and (size <= 256 or pruned <= MOST_LOOSE_SHARE * sample.shape[1]):
        for parent in range(child - 1, -1, -1):
            allowed = len(repeats) // 200
            for row, earlier in repeats:
                allowed -= sample[parent, row] != sample[parent, earlier]
                if allowed < 0:
                    break
            else:
                parents.append(parent)
    return parents


@kernel
def _find_owners(child_codes: Codes, parent_codes: Codes, size: int) -> Positions:
    owners = np.full(size, UNSEEN, np.int32)
    for row in range(len(child_codes)):
        code = child_codes[row]
        if owners[code] != parent_codes[row]:
            owners[code] = parent_codes[row] if owners[code] == UNSEEN else LOOSE
    return owners


@kernel
def _loose_rows(child_codes: Codes, owners: Positions) -> Positions:
    rows = np.empty(len(child_codes), np.int32)
    found = 0
    for row in range(len(child_codes)):
        rows[found] = row
        found += owners[child_codes[row]] == LOOSE
    return rows[:found]


@kernel
def _step_along(
    child_weights: Doubles,
    child_l2: float,
    parent_weights: Doubles,
    parent_l2: float,
    owners: Positions,
    loose_rows: Positions,
    loose_parents: Positions,
    state: Singles,
) -> None:
    """One clipped Newton step that raises each parent code and lowers the codes it owns. Only loose rows move."""
    loose = np.empty((5, len(loose_rows)), np.float32)
    for index, row in enumerate(loose_rows):
        loose[0, index], loose[1, index], loose[2, index] = state[0, row], state[1, row], state[2, row]
    row_derivatives(loose[0], loose[1], loose[2], loose[3], loose[4])
    steps, curvatures = np.zeros(len(parent_weights)), np.zeros(len(parent_weights))
    for index, parent in enumerate(loose_parents):
        steps[parent] -= loose[3, index]
        curvatures[parent] += loose[4, index]
    for code, parent in enumerate(owners):
        if parent >= 0:
            steps[parent] += child_l2 * child_weights[code]
            curvatures[parent] += child_l2

    for parent in range(len(parent_weights)):
        step = (steps[parent] - parent_l2 * parent_weights[parent]) / (curvatures[parent] + parent_l2)
        steps[parent] = min(max(step, -LARGEST_STEP), LARGEST_STEP)
        parent_weights[parent] += steps[parent]
    for code, parent in enumerate(owners):
        if parent >= 0:
            child_weights[code] -= steps[parent]
    for index, row in enumerate(loose_rows):
        state[0, row] += steps[loose_parents[index]]
