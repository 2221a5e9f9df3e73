"""Days, the unit by which everything is stored. A day is the UTC day on which events arrived."""

from datetime import UTC, date, datetime, time, timedelta

from installcast.schema.errors import InputError

# A log with no time is given this day, so that windows and joins need no special case.
UNDATED = date(1970, 1, 1)
SECONDS_PER_DAY = 86_400


def day_key(day: date) -> str:
    return "undated" if day == UNDATED else day.isoformat()


def parse_day(text: str) -> date:
    if text == "undated":
        return UNDATED
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a day; write it as YYYY-MM-DD") from None


def hour_key(hour: datetime) -> str:
    return hour.strftime("%Y-%m-%dT%H")


def parse_hour(text: str) -> datetime:
    """The start of the hour, as stored times are written. Text with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or len(text) <= len("YYYY-MM-DD") or moment.date() <= UNDATED:
        raise InputError(f"{text!r} is not an hour; write it as YYYY-MM-DDTHH")
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return datetime.combine(moment.date(), time(moment.hour))


def shift(day: date, days: float) -> date:
    return (start_of(day) + timedelta(days=days)).date()


def days_between(first: date, last: date) -> list[date]:
    """Every day from `first` to `last`, both included."""
    return list(map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1)))


def start_of(day: date) -> datetime:
    """Midnight as stored times are written: in UTC, with no zone."""
    return datetime.combine(day, time.min)


def epoch_seconds(day: date) -> int:
    return (day - UNDATED).days * SECONDS_PER_DAY
