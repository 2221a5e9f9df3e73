"""The columns of canonical events."""

from installcast.schema.hashing import safe_name

EVENT_COLUMNS = {
    "event_id": "VARCHAR",
    "id_missing": "BOOLEAN",  # the row had no id of its own, so event_id was made from its position
    "parent_id": "VARCHAR",  # a click's impression, a conversion's click
    "event_name": "VARCHAR",
    "event_time": "TIMESTAMP",
    "arrival_time": "TIMESTAMP",
    "serve_time": "TIMESTAMP",  # when the ad was chosen; the event time unless the log says otherwise
    "touch_time": "TIMESTAMP",  # the click that an attribution provider credits; empty on organic installs
    "user_id": "VARCHAR",  # empty for placeholders
    "user_key": "BIGINT",  # stable_hash of user_id
    "row_key": "BIGINT",  # stable_hash of event_id; in logs of users' history, a hash of the position
    "spend": "DOUBLE",
}

# Fields computed from the serve time in UTC, with the SQL and the Python spelling of each.
BUILT_IN_FIELDS = {
    "hour_of_day": ("HOUR(serve_time)", lambda moment: moment.hour),
    "day_of_week": ("ISODOW(serve_time)", lambda moment: moment.isoweekday()),
}


def stored_name(column: str) -> str:
    """The name under which a user's column is stored, as text. Letter case and spacing make no difference."""
    return "c_" + safe_name("_".join(column.casefold().split()))


def sql_text(value: object) -> str:
    """Write a value as an SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"
