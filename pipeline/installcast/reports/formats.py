"""How figures are written. One that is missing or not finite is a dash."""

import math
import re
from collections.abc import Callable
from datetime import date
from functools import wraps
from typing import Any

from markupsafe import Markup, escape

from installcast.schema.days import UNDATED, day_key

_DASH = "\N{EN DASH}"


def _or_dash(write: Callable[..., str]) -> Callable[..., str]:
    @wraps(write)
    def written(value: float | None, *options: int) -> str:
        return write(value, *options) if value is not None and math.isfinite(value) else _DASH

    return written


@_or_dash
def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


@_or_dash
def fixed(value: float, decimals: int = 2) -> str:
    return f"{value:,.{decimals}f}"


@_or_dash
def percent(value: float) -> str:
    return f"{number(100 * value, 3)}%"


@_or_dash
def change(value: float) -> str:
    return f"{value:+,.1%}".replace("-", "\N{MINUS SIGN}") if value else "0%"


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def long_day(day: date) -> str:
    return "the undated log" if day == UNDATED else f"{day:%a} {day.day} {day:%b %Y}"


def words(name: str) -> str:
    return " ".join(word.upper() if word in ("ctr", "cvr", "auc", "n1") else word for word in name.split("_"))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def code(text: str) -> Markup:
    """What stands between backticks is a command or a name."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


FILTERS: dict[str, Callable[..., Any]] = {
    write.__name__: write for write in (number, fixed, percent, change, count, long_day, day_key, words, sentence, code)
}
