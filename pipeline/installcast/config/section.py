"""What every part of the settings has in common."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from installcast.schema.errors import suggest

Share = Annotated[float, Field(ge=0, le=1)]
# Names that the user invents and that become task ids, buckets and paths.
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]


class SettingError(ValueError):
    """A fault at `key`, relative to the section that raises it."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise SettingError(str(key), f"unknown setting; {suggest(str(key), cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}
