"""Settings of the updates within the day."""

from installcast.config.section import Section


class Hourly(Section):
    enabled: bool = False
    """Whether there is an hourly DAG."""
    fields: tuple[str, ...] = ()
    """The fields to correct. By default they are all of `demand` and `supply`."""
