"""Settings of the updates within the day."""

from installcast.config.section import Section


class Hourly(Section):
    enabled: bool = False  # whether there is an hourly DAG
    fields: tuple[str, ...] = ()  # those to correct; by default all of the demand and supply sides
