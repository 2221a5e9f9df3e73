"""Makes a backfill from Airflow's form run the days that were picked, in whatever time zone the browser is.

The form sends the first day's local midnight and the last day's local end. The ingest DAG's days are in UTC, so from
Los Angeles every day would move by one. Any other request, and any other DAG's, passes unchanged.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar

from airflow.plugins_manager import AirflowPlugin

DAG_ID = f"{json.loads((Path(__file__).parent / 'installcast.json').read_text())['prefix']}_ingest"
_ROUTES = ("/api/v2/backfills", "/api/v2/backfills/dry_run")
# The zone itself is not sent. This takes it to lie between Hawaii's and that of New Zealand's summer.
_MOST_AHEAD_OF_UTC = timedelta(hours=13, minutes=30)
_LAST_MILLISECOND = timedelta(milliseconds=1)


def in_utc_days(body: bytes) -> bytes:
    with suppress(ValueError, KeyError, TypeError, OverflowError):
        asked = json.loads(body)
        start, last = (datetime.fromisoformat(asked[key]).astimezone(UTC) for key in ("from_date", "to_date"))
        end = last + _LAST_MILLISECOND
        # A change to or from summer time makes a day an hour longer or shorter.
        whole_days = (end - start) % timedelta(days=1) in (timedelta(hours=hours) for hours in (0, 1, 23))
        if asked["dag_id"] == DAG_ID and whole_days and not end.microsecond:
            start, end = (_midnight(each + _MOST_AHEAD_OF_UTC) for each in (start, end))
            days = {"from_date": start.isoformat(), "to_date": (end - _LAST_MILLISECOND).isoformat()}
            return json.dumps(asked | days).encode()
    return body


def _midnight(time: datetime) -> datetime:
    return time.replace(hour=0, minute=0, second=0, microsecond=0)


class UtcDays:
    """An ASGI middleware."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def receive_in_utc_days() -> Any:
            message = await receive()
            body = message.get("body", b"")
            while message.get("more_body"):
                message = await receive()
                body += message.get("body", b"")
            return message | {"body": in_utc_days(body)}

        is_backfill = scope.get("method") == "POST" and scope["path"].endswith(_ROUTES)
        await self._app(scope, receive_in_utc_days if is_backfill else receive, send)


class InstallcastBackfillsPlugin(AirflowPlugin):
    name = "installcast_backfills"
    fastapi_root_middlewares: ClassVar = [{"middleware": UtcDays, "name": "installcast days in UTC"}]
