"""Errors that a user can act on. The command line prints them as one line, with no traceback."""

import difflib
from collections.abc import Iterable


class InstallcastError(Exception):
    """The base of every error that installcast raises on purpose."""


class InputError(InstallcastError):
    """Settings, files or arguments are wrong, so trying again cannot help."""


class DamagedError(InstallcastError):
    """Something stored in the workspace cannot be read back."""


class LostTableError(DamagedError):
    """A table is gone, or was damaged and has been moved away, so planning again builds it anew."""


class NotReadyError(InstallcastError):
    """The workspace does not hold what was asked for yet, such as a champion."""


OUT_OF_MEMORY = (
    "this machine ran out of memory; nothing stored was harmed. Lower `memory_gb`, which each query may use,"
    " or `training.max_negatives` or `training.window_days`, which decide how many rows training holds"
)


def disk_is_full(error: BaseException) -> bool:
    """Whether a write failed for want of room. Each library has its own class for that, but quotes the system."""
    messages = ("No space left on device", "Disk quota exceeded", "File too large", "database or disk is full")
    return not isinstance(error, InstallcastError) and any(message in str(error) for message in messages)


def suggest(name: str, valid: Iterable[str]) -> str:
    """Name the valid spelling nearest to `name`, as the end of an error message."""
    spellings = {option.casefold(): option for option in valid}
    nearest = difflib.get_close_matches(name.casefold(), spellings, n=1, cutoff=0)
    return f"the nearest valid name is {spellings[nearest[0]]!r}" if nearest else "there is none to choose from"
