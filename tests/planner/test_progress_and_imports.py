import subprocess
import sys

import pytest

from installcast.schema.progress import with_progress


def test_the_time_left_follows_the_jobs_sizes_and_is_told_every_ten_seconds(caplog):
    caplog.set_level("INFO", "installcast")
    clock = iter([0, 4, 60, 65, 100, 200]).__next__

    assert list(with_progress("abcde", [1, 9, 1, 19, 10], "mlp", clock)) == list("abcde")
    assert caplog.messages == ["  mlp: 2 of 5 done, about 3 min left", "  mlp: 4 of 5 done, about 33 s left"]


@pytest.mark.parametrize(
    ("tasks", "unneeded"),
    [
        ("arrival check attribute synthesize", "sqlglot numba scipy sklearn torch lightgbm mlflow matplotlib"),
        ("run", "sklearn torch lightgbm mlflow matplotlib great_expectations"),
    ],
)
def test_a_task_starts_without_the_libraries_of_others(tasks, unneeded):
    script = "".join(f"import installcast.tasks.{task}; " for task in tasks.split()) + "import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not set(unneeded.split()) & set(loaded)
