"""What a page's module hands to its template."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from installcast.schema.days import UNDATED, parse_day
from installcast.schema.errors import InputError


@dataclass(frozen=True)
class View:
    template: str
    content: dict[str, Any]
    key: str = ""  # the day or version shown, for the name of the saved file


class NoSuchPageError(InputError):
    """The route names nothing that is stored."""


def day_in_route(key: str) -> date:
    try:
        day = parse_day(key[:100])
    except InputError as error:
        raise NoSuchPageError(str(error)) from None
    if not UNDATED.year <= day.year < date.max.year:  # pages look at the weeks around a day
        raise NoSuchPageError(f"{day} is outside the days that can be stored")
    return day
