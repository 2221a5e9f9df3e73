"""The model as it is stored and scored: fields, encoders, weights."""

from installcast.model.bundle import Bundle, is_intact, load_bundle, save_bundle
from installcast.model.crossing import CrossEncoder
from installcast.model.encoding import Bins, Codes, Encoder, Vocabulary
from installcast.model.fields import Field, Lookup
from installcast.model.scorer import Model, Term

__all__ = [
    "Bins",
    "Bundle",
    "Codes",
    "CrossEncoder",
    "Encoder",
    "Field",
    "Lookup",
    "Model",
    "Term",
    "Vocabulary",
    "is_intact",
    "load_bundle",
    "save_bundle",
]
