"""The planted interactions between raw fields.

Each value of a field gets an angle, and a pair of values adds `strength * sqrt(2) * cos(a - b + pi / 4)` to the log
odds, so `strength` is the term's standard deviation. Between two fields of four equally likely values the term is plus
or minus `strength`, half the time each, whichever value one field has: neither field shows an effect by itself.
A triple adds its third angle, so no two of its fields show an effect either.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from installcast.simulator.fields import Categorical, Floats
from installcast.simulator.scenario import Scenario
from installcast.simulator.supply import VERTICALS

Task = Literal["ctr", "cvr"]
Kind = Literal["plain", "pure", "high_arity", "triple"]

# Most pairs of two high-arity fields are too rare to learn from, so the term is larger for the rest to matter as much.
_STRENGTHS: dict[Kind, float] = {"plain": 0.35, "pure": 0.35, "high_arity": 0.5, "triple": 0.25}
_GROWING_FIELDS = ("ad_id", "ad_group", "campaign")
_EVERYWHERE = tuple(vertical.name for vertical in VERTICALS)


@dataclass(frozen=True)
class Interaction:
    task: Task
    fields: tuple[str, ...]
    kind: Kind
    verticals: tuple[str, ...] = _EVERYWHERE


_INTERACTIONS = (
    Interaction("ctr", ("age", "category"), "plain"),
    Interaction("ctr", ("creative_colour", "screen_theme"), "pure"),
    Interaction("ctr", ("campaign", "placement_id"), "high_arity"),
    Interaction("ctr", ("category", "vertical"), "plain"),
    Interaction("ctr", ("entry_point", "scroll_speed"), "pure", ("mail", "finance")),
    Interaction("ctr", ("app", "city"), "high_arity", ("news",)),
    Interaction("ctr", ("connection", "format"), "plain", ("sports", "weather")),
    Interaction("cvr", ("category", "gender"), "plain"),
    Interaction("cvr", ("call_to_action", "entry_point"), "pure"),
    Interaction("cvr", ("campaign", "device_model"), "high_arity"),
    Interaction("cvr", ("category", "vertical"), "plain"),
    Interaction("cvr", ("os", "rating"), "plain", ("mail", "finance")),
    Interaction("cvr", ("battery", "scroll_speed"), "pure", ("news", "sports")),
)
_TRIPLES = (
    Interaction("ctr", ("call_to_action", "screen_theme", "battery"), "triple"),
    Interaction("ctr", ("category", "gender", "connection"), "triple"),
    Interaction("cvr", ("creative_colour", "entry_point", "scroll_speed"), "triple"),
    Interaction("cvr", ("category", "age", "slot_size"), "triple"),
)


def planted_interactions(scenario: Scenario) -> tuple[Interaction, ...]:
    return (*_INTERACTIONS, *(_TRIPLES if scenario.drift else ())) if scenario.planted else ()


def planted_crosses(scenario: Scenario) -> list[dict[str, object]]:
    """The crosses that each vertical's models should find, and under `global` all of them.

    A cross with `vertical` is listed under `global` alone, since within a vertical it is the other field's own effect.
    """
    return [
        {
            "vertical": vertical,
            "task": interaction.task,
            "fields": list(interaction.fields),
            "kind": interaction.kind,
            "shared": interaction.verticals == _EVERYWHERE,
        }
        for interaction in planted_interactions(scenario)
        for vertical in ("global", *(() if "vertical" in interaction.fields else interaction.verticals))
    ]


def interaction_margins(scenario: Scenario, interaction: Interaction, fields: Mapping[str, Categorical]) -> Floats:
    """What one interaction adds to the log odds of each row of `fields`."""
    first, second, *third = (_angles(scenario, interaction, name, fields[name]) for name in interaction.fields)
    amplitudes = np.isin(_EVERYWHERE, interaction.verticals) * _STRENGTHS[interaction.kind] * np.sqrt(2)
    # Single precision makes the cosine several times faster.
    phases = (first - second + sum(third) + np.pi / 4).astype(np.float32)
    return np.asarray(amplitudes[fields["vertical"].codes] * np.cos(phases))


def _angles(scenario: Scenario, interaction: Interaction, name: str, field: Categorical) -> Floats:
    random = scenario.random("angles", interaction.task, *interaction.fields, name)
    count = len(field.labels)
    # Even spacing keeps a field of few values from drawing alike angles, but it would shift as a field grows.
    turns = random.random(count) if name in _GROWING_FIELDS else random.permutation(count) / count
    return (2 * np.pi * turns)[field.codes]
