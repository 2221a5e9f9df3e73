"""Settings of business metrics and A/B analysis."""

from installcast.config.section import Section


class Experiments(Section):
    pass
