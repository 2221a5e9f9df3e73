"""The release log, which alone says what is served."""

from installcast.registry.release_log import Challenger, Origin, Release, ReleaseEntry, ReleaseLog, Slot

__all__ = ["Challenger", "Origin", "Release", "ReleaseEntry", "ReleaseLog", "Slot"]
