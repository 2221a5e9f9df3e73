"""What to say when a package is needed that the light install, or an install without an extra, leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from installcast.schema.errors import InstallcastError

# By the name under which each is imported.
WHOLE_PLATFORM = {
    "airflow": "apache-airflow",
    "great_expectations": "great-expectations",
    **{name: name for name in ("httpx", "jinja2", "lightgbm", "matplotlib", "mlflow", "psutil", "sqlalchemy", "torch")},
}
_EXTRAS = {"onnx": "onnx"}
_INSTEAD = dict.fromkeys(("lightgbm", "torch"), "; `crosses: {methods: [residual]}` discovers crosses without it")


class MissingPackageError(InstallcastError):
    def __init__(self, module: str) -> None:
        if module in _EXTRAS:
            super().__init__(f"this needs {_EXTRAS[module]}; run `pip install {_EXTRAS[module]}`")
        else:
            cause = f"this needs {WHOLE_PLATFORM[module]}, which installcast-light leaves out"
            advice = "install the whole platform in its place, with `pip install .` in a checkout of installcast"
            super().__init__(f"{cause}; {advice}{_INSTEAD.get(module, '')}")


def require(module: str) -> None:
    """For a package that is run, and never imported."""
    if find_spec(module) is None:
        raise MissingPackageError(module)


@contextmanager
def naming_missing_packages() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (module := str(error.name).partition(".")[0]) in WHOLE_PLATFORM | _EXTRAS:
            raise MissingPackageError(module) from None
        raise
