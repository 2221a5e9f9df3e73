"""Settings of the DAGs."""

from typing import Annotated, Any

from pydantic import Field

from installcast.config.section import Name, Section


class Notifier(Section):
    """One of Airflow's notifiers. In its templated arguments, `{{ alert }}` is the message."""

    name: str = Field(pattern=r"^\w+(\.\w+)+$")
    """The notifier's class, with its module."""
    arguments: dict[str, Any] = {}
    """Its arguments. In those that are templated, `{{ alert }}` is the message."""


class Airflow(Section):
    prefix: Name = "installcast"
    """Of the DAGs' ids, assets and pools."""
    queue: str | None = None
    """The queue to which tasks are sent."""
    upstream_asset: str | None = None
    """The name or URI of an asset whose events start ingestion, in place of the clock."""
    wait_hours: Annotated[float, Field(ge=0, le=72)] = 12
    """How long a scheduled day waits for its logs."""
    approval_hours: Annotated[float, Field(gt=0, le=720)] = 24
    """How long a question about a candidate stays open."""
    notifier: Notifier | None = None
    """One of Airflow's notifiers, to which alerts are sent."""
