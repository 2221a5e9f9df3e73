"""Copied into the `config` folder of the Airflow that `installcast up` runs, whose processes all import it."""

import sqlite3

from sqlalchemy import Connection, Engine, event

__all__: list[str] = []  # Airflow takes these names as its own settings


@event.listens_for(Engine, "savepoint")
def _wait_for_the_write_lock(connection: Connection, _name: str | None) -> None:
    """Airflow makes each run of a backfill in a savepoint that reads and then writes.

    SQLite refuses that write at once, whatever its timeout, if the scheduler has written since the read.
    """
    driver = connection.connection.driver_connection
    if isinstance(driver, sqlite3.Connection) and not driver.in_transaction:
        driver.execute("BEGIN IMMEDIATE")
