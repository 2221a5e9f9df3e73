import numpy as np
import pandas as pd
import pytest

from installcast.crosses.screening import L2_GRID, Screen
from installcast.solver import Design, narrow


def rows_of(sizes, rows, users):
    random = np.random.default_rng(1)
    first, second = (narrow(size - 1 - random.integers(min(size, 300), size=rows), size) for size in sizes)
    effects = np.sin(first * 3.0 + second * second * 7.0) / 4
    residuals, curvatures = effects + random.normal(0, 0.5, rows), random.uniform(0.1, 0.3, rows)
    return Design(("a", "b"), (first, second), sizes), random.integers(users, size=rows), residuals, curvatures


@pytest.mark.parametrize("sizes", [(3, 7), (300, 4), (40, 40), (70_000, 3)])
def test_evidence_follows_the_formula_cell_by_cell(sizes):
    design, users, residuals, curvatures = rows_of(sizes, 8000, users=200)
    table = pd.DataFrame({"a": design.columns[0], "b": design.columns[1], "u": users, "g": residuals, "h": curvatures})
    by_user = table.groupby(["a", "b", "u"], as_index=False).sum().assign(squares=lambda rows: rows.g**2, users=1)
    cells = by_user.groupby(["a", "b"], as_index=False).sum().query("users > 1")
    free = np.prod([1 - cells.h / (cells[name].map(table.groupby(name).h.sum()) + 5) for name in "ab"], axis=0)
    excess, h = cells.g**2 - free * cells.squares, cells.h * free
    expected = [((excess + h) / (h + l2) - np.log1p(h / l2)).sum() / 2 for l2 in L2_GRID]

    evidence, l2 = Screen(design, users, {"a": 5, "b": 5}).evidence([("a", "b")], residuals, curvatures)["a", "b"]

    assert evidence == pytest.approx(max(expected), rel=0.02)
    assert l2 == L2_GRID[np.argmax(expected)]


def test_cells_that_each_hold_one_user_are_no_evidence():
    design, _, residuals, curvatures = rows_of((20, 20), 8000, users=1)
    users = design.columns[0].astype(np.int64) * 20 + design.columns[1]

    def evidence(users):
        return Screen(design, users, {"a": 5, "b": 5}).evidence([("a", "b")], residuals, curvatures)["a", "b"][0]

    assert evidence(np.arange(8000)) > 100
    assert evidence(users) == 0
