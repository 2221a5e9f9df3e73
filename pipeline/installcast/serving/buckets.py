"""Which bucket a user is in. It depends on the user alone, so it is the same in every vertical and worker."""

from collections.abc import Mapping

from installcast.registry import VerticalState
from installcast.schema.hashing import stable_hash

CONTROL = "control"
_DEFAULT_RECIPES_BUCKET = "challenger"


class Buckets:
    """Users lie evenly from 0 to 1. Recipes take ranges from 0 up in order of name, and `challenger` from 1 down."""

    def __init__(self, states: Mapping[str, VerticalState], salt: str) -> None:
        shares: dict[str, float] = {}
        for state in states.values():
            for bucket, challenger in state.challengers.items():
                shares[bucket] = max(shares.get(bucket, 0), challenger.share)
        self._prefix = f"bucket:{salt}:"  # keeps buckets independent of the split into training and test users
        self._ranges: dict[str, tuple[float, float]] = {}
        start = 0.0
        for bucket, share in sorted(shares.items()):
            if share and bucket == _DEFAULT_RECIPES_BUCKET:
                self._ranges[bucket] = (1 - share, 1)
            elif share:
                self._ranges[bucket] = (start, start + share)
                start += share

    @property
    def names(self) -> list[str]:
        return [CONTROL, *self._ranges]

    def of(self, user: object) -> str:
        if user is None or not self._ranges:
            return CONTROL
        point = (stable_hash(f"{self._prefix}{user}") >> 10) / 2**53
        return next((bucket for bucket, (low, high) in self._ranges.items() if low <= point < high), CONTROL)
