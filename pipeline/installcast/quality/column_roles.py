"""What the checks know of a source's columns: their roles, which are in use, and how the user spells them."""

from typing import Self

from installcast.config import Settings
from installcast.lake import EVENTS, Manifest, Params
from installcast.schema.columns import stored_name
from installcast.schema.roles import ID_ROLES, NUMERIC_ROLES, OUTCOME_ROLES, SIDES, TIME_ROLES

# These come and go with experiments and with the system in production.
_PASSING_ROLES = ("request_id", "bucket", "production_pctr", "production_pcvr")
_TIME_COLUMNS = {role: "event_time" if role == "time" else role for role in TIME_ROLES}
_ID_COLUMNS = {
    "impressions": {"impression_id": "event_id"},
    "clicks": {"click_id": "event_id", "impression_id": "parent_id"},
    "conversions": {"conversion_id": "event_id", "click_id": "parent_id"},
}


class SourceColumns(Params, frozen=True):
    name: str
    roles: dict[str, list[str]]  # the user's headers, by role
    key: str | None  # of a table
    used: list[str]  # the stored names that the settings make use of, should this source hold them
    numeric: list[str]

    @classmethod
    def of(cls, settings: Settings, name: str) -> Self:
        source, table = settings.sources[name], settings.tables.named.get(name)
        unused = (*ID_ROLES, *TIME_ROLES, *OUTCOME_ROLES, *_PASSING_ROLES)
        used = source.headers(*(role for role in source.columns if role not in unused))
        if name == settings.main_name or table:
            recipes = settings.recipes.values()
            used += settings.features.listed
            used += [each for recipe in recipes for side in SIDES for each in recipe.features.get(side) or ()]
            used += [each.joins or each.key for each in settings.tables.named.values()]
        return cls(
            name=name,
            roles={role: source.headers(role) for role in source.columns},
            key=stored_name(table.key) if table else None,
            used=sorted(set(map(stored_name, used))),
            numeric=sorted(set(map(stored_name, (*settings.features.numeric, *source.headers(*NUMERIC_ROLES))))),
        )

    def stored(self, *roles: str) -> set[str]:
        return {stored_name(header) for role in roles for header in self.roles.get(role, ())}

    def headers(self, events: Manifest | None) -> dict[str, str]:
        """The user's header for each stored column of the rows."""
        dropped = self.stored(*ID_ROLES, *TIME_ROLES, *OUTCOME_ROLES)
        headers = EVENTS.result(events).columns if events else {}
        return {column: header for column, header in sorted(headers.items()) if column not in dropped}

    def spellings(self, events: Manifest | None) -> dict[str, str]:
        """As `headers`, with the canonical columns in which ids and times are kept."""
        canonical = _TIME_COLUMNS | _ID_COLUMNS.get(self.name, {})
        by_role = {column: header for role, column in canonical.items() for header in self.roles.get(role, ())}
        return by_role | self.headers(events)
