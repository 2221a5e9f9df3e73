"""The user's files as canonical events: one step a file splits it by day, and one step a day gathers the parts."""

from installcast.ingest.artifact import FILES
from installcast.ingest.column_checks import check_sources
from installcast.ingest.day_step import event_days, event_names, event_steps
from installcast.ingest.file_step import file_steps
from installcast.ingest.locations import find_files, whole_files
from installcast.ingest.rows_to_score import read_rows

__all__ = [
    "FILES",
    "check_sources",
    "event_days",
    "event_names",
    "event_steps",
    "file_steps",
    "find_files",
    "read_rows",
    "whole_files",
]
