"""The user's files as canonical events: one step a file splits it by day, and one step a day gathers the parts."""

from installcast.ingest.events import event_days, event_names, event_steps
from installcast.ingest.files import file_steps
from installcast.ingest.headers import check_sources
from installcast.ingest.locations import find_files, whole_files
from installcast.ingest.rows import read_rows

__all__ = [
    "check_sources",
    "event_days",
    "event_names",
    "event_steps",
    "file_steps",
    "find_files",
    "read_rows",
    "whole_files",
]
