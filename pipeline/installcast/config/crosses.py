"""Settings of cross discovery."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, ModelWrapValidatorHandler, model_validator

from installcast.config.section import Section, SettingError

Method = Literal["gbdt", "mlp", "residual"]


def _two_or_three(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) not in (2, 3):
        raise ValueError(f"a cross has two or three fields, not {len(names)}")
    return names


CrossedFields = Annotated[tuple[str, ...], AfterValidator(_two_or_three)]


class Crosses(Section):
    methods: list[Method] = ["residual"]
    """Who proposes crosses: a test of the residuals, trees, or a network. With none, only the pins are used."""
    top_k: Annotated[int, Field(ge=1, le=500)] = 60
    """The most pairs that a method proposes, and crosses that the pool holds, for one model."""
    max_rows: Annotated[int, Field(ge=1000)] = 1_000_000
    """The most examples that are searched for one model."""
    mlp_reads_gbdt: bool = False
    """Whether the network also reads the trees' vetted crosses, as in the paper. `methods` then defaults to all."""
    pinned: list[CrossedFields] = []
    """Crosses that every model gets without vetting."""
    banned: list[CrossedFields] = []
    """Crosses that no model gets, nor a triple that holds them."""

    @model_validator(mode="wrap")
    @classmethod
    def _with_implied_methods(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        crosses = validate(given)  # first, since a file gives `false` as text
        if crosses.mlp_reads_gbdt and "methods" not in crosses.model_fields_set:
            return validate(crosses.model_dump(exclude_unset=True) | {"methods": list(get_args(Method))})
        return crosses

    @model_validator(mode="after")
    def _choices_agree(self) -> Self:
        if len(set(self.methods)) < len(self.methods):
            raise SettingError("methods", "a method is listed twice")
        for key in ("pinned", "banned"):
            for cross in getattr(self, key):
                if len(set(cross)) < len(cross):
                    raise SettingError(
                        key, f"a cross needs different fields, not {max(cross, key=cross.count)!r} twice"
                    )
        for cross in self.pinned:
            if set(cross) in map(set, self.banned):
                raise SettingError("banned", f"{' x '.join(map(repr, cross))} is also pinned")
        return self
