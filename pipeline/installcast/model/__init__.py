"""The model as it is stored and scored: fields, encoders and a list of terms."""

from typing import TYPE_CHECKING

from installcast.schema.lazy_imports import lazy_names

if TYPE_CHECKING:
    from installcast.model.bundle import Bundle, is_intact, load_bundle, save_bundle, verify_bundle
    from installcast.model.cross_encoding import CrossEncoder
    from installcast.model.encoding import Bins, Codes, Vocabulary
    from installcast.model.fields import Field, Lookup, table_lookup
    from installcast.model.list_encoding import Encoder, FieldCodes, ListEncoder
    from installcast.model.scorer import Model
    from installcast.model.terms import Cross, FactorTerm, TableTerm, Term
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "bundle": ["Bundle", "is_intact", "load_bundle", "save_bundle", "verify_bundle"],
            "cross_encoding": ["CrossEncoder"],
            "encoding": ["Bins", "Codes", "Vocabulary"],
            "fields": ["Field", "Lookup", "table_lookup"],
            "list_encoding": ["Encoder", "FieldCodes", "ListEncoder"],
            "scorer": ["Model"],
            "terms": ["Cross", "FactorTerm", "TableTerm", "Term"],
        },
    )

__all__ = [
    "Bins",
    "Bundle",
    "Codes",
    "Cross",
    "CrossEncoder",
    "Encoder",
    "FactorTerm",
    "Field",
    "FieldCodes",
    "ListEncoder",
    "Lookup",
    "Model",
    "TableTerm",
    "Term",
    "Vocabulary",
    "is_intact",
    "load_bundle",
    "save_bundle",
    "table_lookup",
    "verify_bundle",
]
