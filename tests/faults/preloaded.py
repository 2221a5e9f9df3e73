"""The libraries that take seconds to import, loaded once in the process that victims are forked from."""

import installcast.cli
import installcast.tasks.run  # noqa: F401
