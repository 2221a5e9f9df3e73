"""Turning a user's condition into SQL that can do nothing but look at one row."""

from collections.abc import Mapping

import sqlglot
from sqlglot import exp

from installcast.schema.columns import stored_name
from installcast.schema.errors import InputError, suggest

MAX_CONDITION_LENGTH = 20_000
_ORDERINGS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs)
_TESTS = (
    *_ORDERINGS,
    *(exp.And, exp.Or, exp.Not, exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In, exp.Is, exp.Boolean),
    *(exp.Like, exp.ILike, exp.RegexpLike, exp.StartsWith, exp.EndsWith, exp.Contains),
)
_ALLOWED = (
    *_TESTS,
    *_ARITHMETIC,
    *(exp.Column, exp.Identifier, exp.Literal, exp.Null, exp.Paren, exp.Cast, exp.DataType, exp.Coalesce),
    *(exp.Lower, exp.Upper, exp.Trim, exp.Length, exp.Substring, exp.Hour),
)


def named_columns(condition: str) -> list[str]:
    return [column.name for column in _parse(condition).find_all(exp.Column)]


def require_columns(condition: str, headers: Mapping[str, str]) -> None:
    known = set(map(stored_name, headers.values()))
    for column in named_columns(condition):
        if stored_name(column) not in known:
            raise InputError(
                f"the condition names no usable column {column!r}; {suggest(column, headers.values())};"
                " write values in single quotes"
            )


def to_sql(condition: str, headers: Mapping[str, str]) -> str:
    """SQL over stored columns that is never NULL and never fails."""
    return f"coalesce(TRY({unguarded_sql(condition, headers)}), FALSE)"


def unguarded_sql(condition: str, headers: Mapping[str, str]) -> str:
    """The condition over stored columns. A column that the day lacks is empty."""
    stored = {stored_name(header): column for column, header in headers.items()}
    tree = exp.Paren(this=_parse(condition))
    for comparison in list(tree.find_all(exp.EQ, exp.NEQ, exp.In)):
        sides = list(comparison.iter_expressions())
        if any(isinstance(side, exp.Column) for side in sides):
            for number in (side for side in sides if side.is_number):
                number.replace(exp.Literal.string(number.sql()))  # ids are text: 007 is not 7
    for column in list(tree.find_all(exp.Column)):
        cell = stored.get(stored_name(column.name), "CAST(NULL AS VARCHAR)")
        column.replace(
            sqlglot.parse_one(f"TRY_CAST({cell} AS DOUBLE)" if _is_number(column) else cell, dialect="duckdb")
        )
    return tree.sql("duckdb", comments=False)


def _is_number(column: exp.Column) -> bool:
    """Whether the column is computed with, or ordered against anything but text."""
    parent = column.parent
    if isinstance(parent, _ORDERINGS):
        return any(side.is_number or isinstance(side, _ARITHMETIC) for side in parent.iter_expressions())
    return isinstance(parent, _ARITHMETIC)


def _parse(condition: str) -> exp.Expr:
    if len(condition) > MAX_CONDITION_LENGTH:
        raise InputError(f"the condition is longer than {MAX_CONDITION_LENGTH:,} characters; split it into several")
    try:
        tree, *others = sqlglot.parse(condition, dialect="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise InputError(f"the condition is not valid SQL: {str(error).splitlines()[0]}") from None
    if tree is None or others or not isinstance(tree.unnest(), _TESTS):
        raise InputError("the condition must be one expression that is true or false, such as \"channel = '107'\"")
    for node in tree.walk():
        # `x IN name` and `a.b` would read a table.
        reads_table = node.args.get("field") or node.args.get("table")
        if reads_table or not isinstance(node, _ALLOWED):
            shown = " ".join(node.sql("duckdb").split())[:60]
            raise InputError(f"the condition may not use {shown}; compare the row's own columns with values")
    return tree
