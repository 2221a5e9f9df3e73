"""A package's names, imported on first use, so that a task loads only the libraries that it needs."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module


def lazy_names(package: str, names_by_module: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """The package's `__getattr__`."""
    modules = {name: module for module, names in names_by_module.items() for name in names}

    def get(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return get
