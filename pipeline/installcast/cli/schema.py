"""`schema`."""

from installcast.cli.common import print_json


def schema() -> None:
    """Print the JSON Schema of the settings file, with which an editor completes and checks it."""
    from installcast.config.reference import json_schema

    print_json(json_schema())
