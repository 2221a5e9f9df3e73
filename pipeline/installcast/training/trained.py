"""What training gives, by any method."""

from collections.abc import Sequence
from dataclasses import dataclass

from installcast.model import Model
from installcast.model.candidate import Choice, JointPenalties, Penalty, Trial

Penalties = Sequence[Penalty] | JointPenalties  # one for each step that has terms, or those of the joint fit


@dataclass(frozen=True)
class Trained:
    model: Model
    penalties: Penalties
    trials: tuple[Trial, ...] = ()  # of penalties, by the methods that tune them
    choices: tuple[Choice, ...] = ()  # of the joint fit's optional parts
