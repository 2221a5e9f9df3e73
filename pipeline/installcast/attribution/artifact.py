"""What attribution stores: the clicks, conversions or payments whose last side arrived on a day."""

from pydantic import field_serializer

from installcast.attribution.matching import ConversionRules
from installcast.attribution.payments import PaymentRules
from installcast.lake import Kind, Params
from installcast.lake.events import Arrivals
from installcast.model import Lookup


class AttributionParams(Params, frozen=True):
    window_days: int | float  # as given, since 7 and 7.0 have different fingerprints
    column: str | None  # of the parent: the ad's format for clicks, and its app for conversions
    lookups: list[Lookup]
    rule: ConversionRules | PaymentRules | str  # for clicks, SQL for whether one is its impression's outcome

    @field_serializer("rule")
    def _as_sql(self, rule: ConversionRules | PaymentRules | str) -> dict[str, str] | str:
        if isinstance(rule, str):
            return rule
        if isinstance(rule, PaymentRules):
            return rule.matches("*", self.window_days)
        by_user = rule.same_user and f"{rule.same_user}, nearest to the touch time"
        return {"wanted": rule.wanted, "parent_key": rule.parent_key, "last_click": by_user}


ATTRIBUTED = Kind("attributed", AttributionParams, Arrivals, ("events", "repeats"))
