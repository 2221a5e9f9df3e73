"""DuckDB's SQL in Spark's dialect. sqlglot translates the words; the rules here keep the values the same."""

import sqlglot
from sqlglot import exp


def to_spark(sql: str) -> str:
    tree = sqlglot.parse_one(sql, "duckdb")
    for node in reversed(list(tree.walk())):  # inner nodes first, since a rule copies its arguments
        if (rewritten := _same_value(node)) is not None:
            node.replace(rewritten)
    return tree.sql("spark")


def _same_value(node: exp.Expr) -> exp.Expr | None:
    match node:
        case exp.TimeToUnix():  # Spark's own drops the fraction of a second
            return _spark("(UNIX_MICROS(CAST(:x AS TIMESTAMP_LTZ)) / 1E6)", x=node.this)
        case exp.Div():  # Spark divides decimals as decimals, to a few places
            return _spark("(CAST(:x AS DOUBLE) / :y)", x=node.this, y=node.expression)
        case exp.Round() if (places := node.args.get("decimals")) and places.is_int:
            # Spark rounds a float's printed digits, and DuckDB the float itself.
            return _spark(f"(ROUND(:x * 1E{places.to_py()}) / 1E{places.to_py()})", x=node.this)
    return None


def _spark(template: str, **arguments: exp.Expr) -> exp.Expr:
    enclosed = {name: exp.paren(argument) for name, argument in arguments.items()}
    return exp.replace_placeholders(sqlglot.parse_one(template, "spark"), **enclosed)
