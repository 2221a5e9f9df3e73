"""Reading a user's SQL file, and refusing whatever could reach beyond the views that it is given."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.optimizer.scope import traverse_scope

from installcast.schema.errors import InputError

MAX_CHARACTERS = 100_000
SNAPSHOT_VIEW = "snapshot"
# By sqlglot's names. A list of what is allowed, because engines keep gaining functions that read files or the clock.
_FUNCTIONS = (
    *(exp.And, exp.Or, exp.Case, exp.If, exp.Coalesce, exp.Nullif, exp.Exists, exp.Cast, exp.Greatest, exp.Least),
    *(exp.Count, exp.CountIf, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.ArgMin, exp.ArgMax, exp.Median),
    *(exp.PercentileCont, exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.LogicalAnd, exp.LogicalOr),
    *(exp.RowNumber, exp.Rank, exp.DenseRank, exp.PercentRank, exp.Ntile, exp.Lag, exp.Lead),
    *(exp.FirstValue, exp.LastValue, exp.Abs, exp.Sign, exp.Round, exp.Floor, exp.Ceil),
    *(exp.Sqrt, exp.Pow, exp.Exp, exp.Ln, exp.Log),
    *(exp.Lower, exp.Upper, exp.Trim, exp.Length, exp.Substring, exp.Left, exp.Right, exp.Replace, exp.Concat),
    *(exp.ConcatWs, exp.SplitPart, exp.StartsWith, exp.Contains, exp.RegexpLike, exp.RegexpExtract, exp.RegexpReplace),
    *(exp.DateDiff, exp.DateTrunc, exp.TimestampTrunc, exp.Extract, exp.TimeToUnix),
    *(exp.Year, exp.Month, exp.Day, exp.DayOfWeek, exp.DayOfWeekIso, exp.Hour, exp.Minute),
)
_REFUSED = (
    *(exp.DML, exp.DDL, exp.Command, exp.Describe, exp.Summarize, exp.Show),
    *(exp.Into, exp.TableSample, exp.Pivot, exp.Placeholder, exp.Parameter),
)
# Engines read these as the clock even when they are quoted, or are text cast to a time.
_CLOCK_NAMES = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CLOCK_TEXTS = {"now", "today", "tomorrow", "yesterday"}


@dataclass(frozen=True)
class UserQuery:
    sql: str  # written anew from the tree that was checked
    views: list[str]
    names: list[str]  # every identifier, in lower case; some are columns
    outputs: list[str]  # the key, then the values


def read_query(file: Path, views: Collection[str]) -> UserQuery:
    """Parse one SELECT that reads nothing but `views`."""
    try:
        tree = _parse(file)
        if fault := next(_faults(tree, views), None):
            raise InputError(f"{file}: {fault}")
        return UserQuery(
            sql=tree.sql("duckdb", comments=False, unsupported_level=ErrorLevel.RAISE),
            views=sorted({table.name.lower() for table in _outside_tables(tree)}),
            names=sorted({identifier.name.lower() for identifier in tree.find_all(exp.Identifier)}),
            outputs=[column.output_name.lower() for column in tree.selects],
        )
    except (SqlglotError, RecursionError) as error:
        first = error.errors[0] if isinstance(error, ParseError) and error.errors else None
        cause = f"line {first['line']}, at {first['highlight']!r}" if first else str(error).splitlines()[0]
        raise InputError(f"{file}: not valid SQL ({cause}); write it in DuckDB's dialect") from None


def _parse(file: Path) -> exp.Query:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"{file}: cannot read this SQL feature: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: not text in UTF-8; save it so") from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{file}: longer than {MAX_CHARACTERS:,} characters; split it into several features")
    statements = [tree for tree in sqlglot.parse(text, "duckdb") if tree and not isinstance(tree, exp.Semicolon)]
    if len(statements) != 1 or not isinstance(statements[0], exp.Select | exp.SetOperation):
        raise InputError(f"{file}: a feature is one SELECT statement; remove any other")
    return statements[0]


def _faults(tree: exp.Query, views: Collection[str]) -> Iterator[str]:
    offered = f"read the views {', '.join(views)}"
    for node in tree.walk():
        if isinstance(node, exp.Table) and not _is_plain(node):
            yield f"{_quote(node)} is a file, a table function or another database, and so out of reach; {offered}"
        elif _is_clock(node):
            yield f"{_quote(node)} reads the clock, which would change past features; use `day` of the view snapshot"
        elif isinstance(node, exp.Func) and not isinstance(node, _FUNCTIONS):
            yield f"{_quote(node)} is not among the functions that a feature may call; docs/features.md lists them"
        elif isinstance(node, _REFUSED) or (isinstance(node, exp.With) and node.recursive):
            yield f"{_quote(node)} is not allowed in a feature; write a plain SELECT"
    for table in _outside_tables(tree):
        if table.name.lower() not in views:
            yield f"there is no view {table.name!r}; {offered}"
    if all(table.name.lower() == SNAPSHOT_VIEW for table in _outside_tables(tree)):
        yield f"the query reads no events; {offered}"
    yield from _output_faults(tree)


def _output_faults(tree: exp.Query) -> Iterator[str]:
    for column in tree.selects:
        if column.is_star or not isinstance(column, exp.Alias | exp.Column):
            yield f"the result's column {_quote(column)} has no name; list each column, and name it with AS"
    names = [column.output_name.lower() for column in tree.selects]
    if len(names) < 2 or len(set(names)) < len(names):
        yield "select the key first, then one or more values, each under a name of its own"


def _outside_tables(tree: exp.Query) -> list[exp.Table]:
    """The tables that are not the query's own WITH clauses, where those are in scope."""
    own = {
        id(table)
        for scope in traverse_scope(tree)
        for table in scope.tables
        if table.name.lower() in map(str.lower, scope.cte_sources)
    }
    return [table for table in tree.find_all(exp.Table) if id(table) not in own]


def _is_plain(table: exp.Table) -> bool:
    return isinstance(table.this, exp.Identifier) and table.name.isidentifier() and not table.db


def _is_clock(node: exp.Expr) -> bool:
    if isinstance(node, exp.Cast):
        return node.this.is_string and node.this.name.strip().lower() in _CLOCK_TEXTS
    if isinstance(node, exp.Identifier | exp.Anonymous):
        return node.name.lower() in _CLOCK_NAMES or (isinstance(node, exp.Anonymous) and node.name.lower() == "now")
    return isinstance(
        node, exp.CurrentDate | exp.CurrentTime | exp.CurrentTimestamp | exp.Localtime | exp.Localtimestamp
    )


def _quote(node: exp.Expr) -> str:
    return repr(node.sql("duckdb", comments=False)[:60])
