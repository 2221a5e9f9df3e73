"""DuckDB's SQL in Spark's dialect. sqlglot translates the words; the rules here keep the values the same."""

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, UnsupportedError


def to_spark(sql: str) -> str:
    tree = sqlglot.parse_one(sql, "duckdb")
    for node in reversed(list(tree.walk())):  # inner nodes first, since a rule copies its arguments
        if rewritten := _same_number(node) or _same_time(node) or _same_text(node):
            node.replace(rewritten)
    return tree.sql("spark", unsupported_level=ErrorLevel.RAISE)


def _same_number(node: exp.Expr) -> exp.Expr | None:
    match node:
        case exp.Div():  # Spark divides decimals to a few places, and fails on 0
            quotient = "CAST(:x AS DOUBLE) / :y"
            if not (isinstance(node.right, exp.Nullif) and node.right.expression == exp.Literal.number(0)):
                quotient = f"IF(:y = 0, :x * CAST('inf' AS DOUBLE), {quotient})"
            return _spark(quotient, x=node.left, y=node.right)
        case exp.Round() if (places := node.args.get("decimals")) and places.is_int:
            # Spark rounds a float's printed digits, and DuckDB the float itself.
            return _spark(f"ROUND(:x * 1E{places.to_py()}) / 1E{places.to_py()}", x=node.this)
        case exp.Cast() if node.is_type(*exp.DataType.INTEGER_TYPES):  # Spark cuts a fraction off, and DuckDB rounds
            cast, kind = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST", node.to.sql("spark")
            return _spark(
                f"""CASE WHEN TYPEOF(:x) IN ('double', 'float') THEN {cast}(BROUND(CAST(:x AS DOUBLE)) AS {kind})
                    WHEN TYPEOF(:x) LIKE 'decimal%' THEN {cast}(ROUND(CAST(:x AS DECIMAL(38, 10))) AS {kind})
                    ELSE {cast}(:x AS {kind}) END""",
                x=node.this,
            )
        case exp.Log() if node.expression is None:
            return _spark("LOG10(:x)", x=node.this)
        case exp.PercentileCont() if node.expression is not None:
            return exp.Anonymous(this="PERCENTILE", expressions=[node.this.copy(), node.expression.copy()])
    return None


def _same_time(node: exp.Expr) -> exp.Expr | None:
    match node:
        case exp.TimeToUnix():  # Spark drops the fraction of a second
            return _spark("UNIX_MICROS(CAST(:x AS TIMESTAMP_LTZ)) / 1E6", x=node.this)
        case exp.TimestampTrunc() | exp.DateTrunc():
            return exp.cast(node, exp.DataType.Type.TIMESTAMPNTZ)
        case exp.DateDiff() if (unit := node.text("unit")).isalpha():
            # Spark counts whole units, and DuckDB the boundaries that lie between; except for weeks.
            start = "DAY" if unit.upper() == "WEEK" else unit
            ends = f"DATE_TRUNC('{start}', :since), DATE_TRUNC('{start}', :till)"
            return _spark(f"DATEDIFF({unit}, {ends})", since=node.expression, till=node.this)
    return None


def _same_text(node: exp.Expr) -> exp.Expr | None:
    match node:
        case exp.Like() | exp.ILike() if not isinstance(node.parent, exp.Escape):  # to Spark, a backslash escapes
            node.set("expression", _spark(r"REPLACE(:x, '\\', '\\\\')", x=node.expression))
        case exp.RegexpReplace() if node.text("modifiers") != "g" or {"\\", "$"} & set(node.text("replacement")):
            raise UnsupportedError("on Spark, REGEXP_REPLACE needs the option 'g' and a replacement with no \\ or $")
    return None


def _spark(template: str, **arguments: exp.Expr) -> exp.Expr:
    enclosed = {name: exp.paren(argument) for name, argument in arguments.items()}
    return exp.paren(exp.replace_placeholders(sqlglot.parse_one(template, "spark"), **enclosed), copy=False)
