"""The steps that the lake should hold, from files to gated models. Planning builds nothing.

Steps come in batches, and those of one batch are independent. A step is made from its upstream manifests, so `build`
builds each batch before it takes the next, and `pending` plans on what is stored. The models' steps are in
`planner.models`, which loads the training code.
"""

from typing import TYPE_CHECKING

from installcast.schema.lazy_imports import lazy_names

if TYPE_CHECKING:
    from installcast.planner.daily import (
        active_features,
        all_synthesis_steps,
        attribution_steps,
        check_steps,
        recipes,
        review_steps,
        synthesis_steps,
    )
    from installcast.planner.execution import build, in_parallel
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "daily": [
                "active_features",
                "all_synthesis_steps",
                "attribution_steps",
                "check_steps",
                "recipes",
                "review_steps",
                "synthesis_steps",
            ],
            "execution": ["build", "in_parallel"],
        },
    )

__all__ = [
    "active_features",
    "all_synthesis_steps",
    "attribution_steps",
    "build",
    "check_steps",
    "in_parallel",
    "recipes",
    "review_steps",
    "synthesis_steps",
]
