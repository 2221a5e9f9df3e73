"""Which install a payment belongs to, as SQL over the views `children` (conversions) and `parents` (installs)."""

from typing import Self

from installcast.attribution.matching import ConversionRules, within_window
from installcast.config import Settings
from installcast.lake import Params
from installcast.schema.columns import sql_text


class PaymentRules(Params, frozen=True):
    conversions: ConversionRules
    events: list[str]
    value: str  # its column

    @classmethod
    def of(cls, settings: Settings) -> Self:
        events = sorted({event.lower() for event in settings.attribution.value_events})
        value = settings.logs.named["conversions"].column("value")
        return cls(conversions=ConversionRules.of(settings), events=events, value=str(value))

    @property
    def columns(self) -> list[str]:
        return [*self.conversions.columns, self.value]

    def matches(self, columns: str, window_days: float) -> str:
        """A row for each payment that finds its install: by the click's id, or else as the user's last of the app."""
        rules, amount = self.conversions, f"TRY_CAST(child.{self.value} AS DOUBLE)"
        listed = f"LOWER(child.event_name) IN ({', '.join(map(sql_text, self.events))})"
        wanted = (
            f"{listed if self.events else f'NOT {rules.is_event}'} AND {amount} > 0 AND {within_window(window_days)}"
        )
        wanted += f" AND {rules.not_ours} IS NULL" if rules.not_ours else ""
        pairs = f"SELECT {columns}, {amount} AS amount, parent.row_key AS install_key FROM children AS child"
        click = "parent_id" if rules.parent_key == "event_id" else "example_id"
        by_id = f"{pairs} JOIN parents AS parent ON parent.{click} = child.parent_id WHERE {wanted}"
        if not rules.by_user:
            return by_id
        # As for installs, the earliest day on which any fits decides, so that no payment counts twice.
        known_on = "CAST(GREATEST(parent.arrival_time, child.arrival_time) AS DATE)"
        return f"""{by_id}
            UNION ALL {pairs} JOIN parents AS parent ON {rules.same_user} WHERE child.parent_id IS NULL AND {wanted}
            QUALIFY ROW_NUMBER() OVER (
                PARTITION BY child.event_id ORDER BY {known_on}, parent.event_time DESC, parent.event_id) = 1"""
