"""What an analysis knows of the settings."""

from datetime import date

from installcast.config.experiments import Experiments
from installcast.experiments.business import Logged
from installcast.model import Lookup
from installcast.schema.roles import Task


class AnalysisParams(Experiments):
    expected_shares: dict[str, float]  # by bucket
    columns: dict[str, str | None]  # by role
    lookups: list[Lookup]
    logged: Logged
    labels: dict[Task, tuple[tuple[date, ...], bool, int | float]]  # the gaps, whether final, and the window in days

    @property
    def main_name(self) -> str:
        return "impressions" if self.logged.impressions else "clicks"
