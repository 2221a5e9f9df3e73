"""The settings file."""

from installcast.config.loading import load_settings, overridden, with_recipe
from installcast.config.settings import Settings

__all__ = ["Settings", "load_settings", "overridden", "with_recipe"]
