"""Settings of the DAGs."""

from installcast.config.section import Section


class Airflow(Section):
    pass
