"""Settings of the DAGs."""

from typing import Annotated, Any

from pydantic import Field

from installcast.config.section import Name, Section


class Notifier(Section):
    """One of Airflow's notifiers. In its templated arguments, `{{ alert }}` is the message."""

    name: str = Field(pattern=r"^\w+(\.\w+)+$")  # the class, with its module
    arguments: dict[str, Any] = {}


class Airflow(Section):
    prefix: Name = "installcast"  # of DAG ids, assets and pools
    queue: str | None = None
    upstream_asset: str | None = None  # a name or a URI; its events start ingestion in place of the clock
    wait_hours: Annotated[float, Field(ge=0, le=72)] = 12  # how long a scheduled day waits for its logs
    approval_hours: Annotated[float, Field(gt=0, le=720)] = 24  # how long a question stays open
    notifier: Notifier | None = None
