"""The classes for a notebook: `ResponseModel` and `Workspace`."""
