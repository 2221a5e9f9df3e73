"""Labelled examples: their fields, split, sampling and weights."""

from installcast.datasets.artifact import EXAMPLES
from installcast.datasets.building import examples_step, trainable_verticals, training_day
from installcast.datasets.encoding import encode_design, learn_encoders
from installcast.datasets.examples import Examples, Targets, load_examples
from installcast.datasets.inputs import ModelInputs, define_model_rows, model_inputs
from installcast.datasets.split import GATE, TRAIN, TUNE

__all__ = [
    "EXAMPLES",
    "GATE",
    "TRAIN",
    "TUNE",
    "Examples",
    "ModelInputs",
    "Targets",
    "define_model_rows",
    "encode_design",
    "examples_step",
    "learn_encoders",
    "load_examples",
    "model_inputs",
    "trainable_verticals",
    "training_day",
]
