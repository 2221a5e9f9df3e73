"""Settings of gates and promotion."""

from installcast.config.section import Section


class Release(Section):
    pass
