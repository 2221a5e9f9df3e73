"""Settings of the data checks."""

from installcast.config.section import Section


class Quality(Section):
    pass
