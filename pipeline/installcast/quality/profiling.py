"""Reducing a day's rows to a profile: counts from all rows, and each field's distribution from a stable sample."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.lake.engine import DuckDB
from installcast.quality.results import ColumnProfile, Profile

SAMPLE_SIZE = 25_000
COMMON_VALUES = 50
LARGEST_SEGMENTS = 500


def draw_sample(
    engine: DuckDB, view: str, rows: int, key: str, columns: Collection[str] = "*", size: int | None = None
) -> None:
    """Define `sampled` as about `size` rows at most, chosen by `key`, a stable hash of the row.

    With a `size`, the rows also have a `rowid`.
    """
    step = max(1, math.ceil(rows / (size or SAMPLE_SIZE)))
    select = f"SELECT {', '.join(columns)} FROM {view}"
    if step > 1 or size:
        engine.connection.execute(f"CREATE OR REPLACE TEMP TABLE drawn AS {select} WHERE {key} % {step} = 0")
        select = "SELECT *, rowid AS rowid FROM drawn"
    engine.define("sampled", select)


def profile_columns(
    engine: DuckDB, view: str, headers: Mapping[str, str], watched: Collection[str], numeric: Collection[str]
) -> Profile:
    """Profile the view, whose sample has been drawn. Only `watched` columns get a distribution."""
    counts = "".join(f", count({column}) AS {column}" for column in headers)
    totals = engine.rows(f"SELECT count(*) AS all_rows, (SELECT count(*) FROM sampled) AS drawn{counts} FROM {view}")[0]
    values = _common_values(engine, [column for column in headers if column in watched], numeric)
    columns = {
        column: ColumnProfile(
            header=header,
            filled=totals[column],
            common=dict(values[column][:COMMON_VALUES]),
            unlisted=sum(count for _, count in values[column][COMMON_VALUES:]),
        )
        for column, header in headers.items()
    }
    return Profile(rows=totals["all_rows"], sampled=totals["drawn"], columns=columns)


def profile_list(
    engine: DuckDB, column: str, separator: str | None, counted: ColumnProfile
) -> tuple[ColumnProfile, NDArray[np.integer]]:
    """Add a list's distribution, in which a row is shared evenly among its values. Also gives the sample's lengths."""
    from installcast.model.list_encoding import split_lists  # it loads SciPy and numba, which other checks do not need

    cells = engine.connection.sql(f"SELECT {column} FROM sampled ORDER BY 1").to_arrow_table()[column]
    held, values = split_lists(cells, separator, None)
    lengths = np.diff(held.indptr)
    rows = np.ceil((1 / lengths) @ held - 0.5).astype(int).tolist()
    ranked = sorted(zip(values.to_pylist(), rows, strict=True), key=lambda each: (-each[1], each[0]))
    common = [(value[:100], count) for value, count in ranked if value and count][: COMMON_VALUES + 1]
    listed = {"common": dict(common[:COMMON_VALUES]), "unlisted": sum(count for _, count in common[COMMON_VALUES:])}
    return counted.model_copy(update=listed), lengths


def count_segments(engine: DuckDB, view: str, column: str) -> dict[str, int]:
    largest = engine.rows(
        f"SELECT {column} AS value, count(*) AS total FROM {view} WHERE {column} IS NOT NULL"
        f" GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {LARGEST_SEGMENTS}"
    )
    return {row["value"]: row["total"] for row in largest}


def listed_value(column: str, numeric: bool) -> str:
    """SQL for a cell as profiles list it. A number becomes its power of two, as few numbers come twice."""
    text = f"CAST({column} AS VARCHAR)"
    text = f"CASE WHEN strlen({text}) > 100 THEN left({text}, 100) ELSE {text} END"  # `left` alone is slow
    if not numeric:
        return text
    number = f"TRY_CAST({column} AS DOUBLE)"
    rounded = f"sign({number}) * pow(2, round(log2(nullif(abs({number}), 0))))"
    return f"CASE WHEN {number} = 0 THEN '0' WHEN isfinite({number}) THEN printf('about %g', {rounded}) ELSE {text} END"


def _common_values(engine: DuckDB, columns: list[str], numeric: Collection[str]) -> dict[str, list[tuple[str, int]]]:
    """Each column's commonest values, and one more, which bounds the count of those left out."""
    values: dict[str, list[tuple[str, int]]] = defaultdict(list)
    if not columns:
        return values
    select = ", ".join(f"{listed_value(column, column in numeric)} AS {column}" for column in columns)
    cells = engine.query(f"SELECT {select} FROM sampled")
    for column in columns:
        counts = pa.Table.from_struct_array(pc.value_counts(cells[column].drop_null()))
        if not counts.num_rows:
            continue
        order = pc.select_k_unstable(counts, COMMON_VALUES + 1, [("counts", "descending"), ("values", "ascending")])
        values[column] = list(zip(*counts.take(order).to_pydict().values(), strict=True))
    return values
