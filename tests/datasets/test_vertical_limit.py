import pytest

from installcast.datasets import EXAMPLES, examples_step
from installcast.schema.errors import InputError
from tests.attribution.logs import IMPRESSIONS, at, event, load, march, with_roles


def window(make_project, verticals):
    names = ["", *(f"v{number}" for number in range(verticals))]
    rows = [event(str(row), at(1), user=f"u{row}", ad=name, hit=row % 2) for row, name in enumerate(names)]
    logs = {"impressions": with_roles(IMPRESSIONS, clicked="hit", vertical="ad")}
    project = load(make_project, logs, {"impressions": rows})
    return EXAMPLES.result(project.lake.ensure(examples_step(project, "ctr", march(1))))


def test_an_empty_cell_is_no_vertical(make_project):
    counts = window(make_project, 100).verticals
    assert (len(counts), counts["global"].rows) == (101, 101)


def test_one_vertical_too_many_is_refused(make_project):
    with pytest.raises(InputError, match="more than 100 verticals"):
        window(make_project, 101)
