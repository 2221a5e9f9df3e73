"""Reading a cell's text in Python. Ingest does so in SQL, and property tests hold the two equal."""

import math
import re

# Unicode's space separators, which are what DuckDB's `trim` drops.
SPACES = " \u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
# Of a label in lower case. NumPy and SQL decimals write 1 as 1.000000e+00, and 0 as 0e-10.
YES_PATTERN = "^(1([.,]0+)?(e[-+]?0+)?|true|t|yes|y)$"
NO_PATTERN = "^(0([.,]0+)?(e[-+]?[0-9]+)?|false|f|no|n)$"


def read_label(text: str) -> bool | None:
    if re.fullmatch(YES_PATTERN, text.lower()):
        return True
    return False if re.fullmatch(NO_PATTERN, text.lower()) else None


def grouped_number_pattern(decimal: str) -> str:
    """The other mark may group thousands, but only before the decimal one: a bare 1,234 could be either."""
    return rf"-?\d{{1,3}}([{grouping_mark(decimal)}]\d{{3}})+[{decimal}]\d+"


def grouping_mark(decimal: str) -> str:
    return "." if decimal == "," else ","


def number_text(text: str, decimal: str) -> str | None:
    """The text of a finite number, written with a decimal point."""
    group = grouping_mark(decimal)
    if group in text and not re.fullmatch(grouped_number_pattern(decimal), text, re.ASCII):
        return None
    pointed = text.replace(group, "").replace(",", ".")
    try:
        return pointed if text.isascii() and "_" not in text and math.isfinite(float(pointed)) else None
    except ValueError:
        return None
