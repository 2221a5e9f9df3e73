"""Which terms the joint fit tries, given a model's fields."""

from collections.abc import Sequence
from itertools import combinations

from installcast.config.modelling import Training
from installcast.datasets import ModelInputs
from installcast.model import Cross, Field

_USER_CROSSES = 6


def given_terms(inputs: ModelInputs, crosses: Sequence[Cross]) -> list[Cross]:
    """The fields, then the crosses from the settings and the pool. A model keeps all of these."""
    crossed = (tuple(sorted({*names})) for names in (*inputs.crosses, *crosses))
    return list(dict.fromkeys([*((field.name,) for field in inputs.fields), *crossed]))


def optional_terms(inputs: ModelInputs, given: Sequence[Cross], training: Training) -> list[Cross]:
    """The user where it is no listed field, the user with the ad's fields, and all pairs where fields are few."""
    fields, user = [field for field in inputs.crossable if field.name not in inputs.noisy], inputs.user
    pairs = list(combinations(fields, 2)) if len(fields) <= training.all_pairs_up_to else []
    if user and user.name not in inputs.noisy:
        of_ad = [field for field in fields if field.side == "demand" and not field.is_learnt]
        pairs += [(user, field) for field in of_ad[:_USER_CROSSES]]
    crossed = (
        tuple(sorted((first.name, second.name)))
        for first, second in pairs
        if first.column != second.column and not (first.is_list and second.is_list)
    )
    terms = dict.fromkeys([*([(user.name,)] if user else []), *crossed])
    return [names for names in terms if names not in given and names not in inputs.banned]


def factor_sides(fields: Sequence[Field], noisy: frozenset[str]) -> tuple[list[str], list[str]]:
    """The request's fields and the ad's. One of no known side comes with the request, and a `pair` with neither."""
    usable = [field for field in fields if field.name not in noisy and field.side != "pair" and not field.served_at]
    ad = [field.name for field in usable if field.side == "demand"]
    return [field.name for field in usable if field.name not in ad], ad
