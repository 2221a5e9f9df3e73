"""Settings of cross discovery."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from installcast.config.section import Section, SettingError

Method = Literal["gbdt", "mlp", "residual"]


class Crosses(Section):
    methods: list[Method] = ["gbdt", "mlp", "residual"]
    top_k: Annotated[int, Field(ge=1, le=500)] = 60
    max_rows: Annotated[int, Field(ge=1000)] = 1_000_000
    mlp_reads_gbdt: bool = False
    pinned: list[tuple[str, str]] = []
    banned: list[tuple[str, str]] = []

    @model_validator(mode="after")
    def _choices_agree(self) -> Self:
        if len(set(self.methods)) < len(self.methods):
            raise SettingError("methods", "a method is listed twice")
        for key in ("pinned", "banned"):
            for first, second in getattr(self, key):
                if first == second:
                    raise SettingError(key, f"a cross needs two different fields, not {first!r} twice")
        for pair in self.pinned:
            if pair in self.banned or pair[::-1] in self.banned:
                raise SettingError("banned", f"{pair[0]!r} x {pair[1]!r} is also pinned")
        return self
