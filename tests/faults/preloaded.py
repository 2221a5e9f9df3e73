"""The libraries that take seconds to import, loaded once in the process that victims are forked from."""

import installcast.cli
import installcast.tasks.run  # noqa: F401
from installcast.quality.measurements import great_expectations

great_expectations()
