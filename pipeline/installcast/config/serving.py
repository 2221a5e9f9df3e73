"""Settings of the ranker and its service."""

from installcast.config.section import Section


class Serving(Section):
    pass
