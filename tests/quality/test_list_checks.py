import pytest

from installcast.datasets import model_inputs
from installcast.schema.errors import InputError
from tests.quality.reviewing import day, day_files, failures, impressions, in_row_settings, review

FEATURES = {"demand": ["ad"], "user": ["apps"], "lists": {"apps": "|"}, "max_list_values": 3}


def test_a_list_is_checked_by_its_values_and_not_by_their_order(make_project):
    cells = ["a|b|c", "c| b|a|a", "a|B|x|y"]
    days = [impressions(number, apps=lambda _, cell=cell: cell) for number, cell in enumerate(cells)]
    review(project := make_project(in_row_settings(features=FEATURES), day_files("impressions", days)))
    assert not failures(project, day(1))
    found = {key.removeprefix("impressions/"): each for key, each in failures(project, day(2)).items()}
    assert found.keys() == {"long_lists:apps", "new_values:apps", "near_misses:apps", "drift:apps"}
    assert found["new_values:apps"].observed == 0.75
    assert "has 4 values, and 100.00% of rows have over 3" in found["long_lists:apps"].message


def test_click_feedback_by_a_list_is_refused(make_project):
    given = in_row_settings(features=FEATURES, synthesized={"click_feedback": {"by": ["apps"]}})
    review(project := make_project(given, day_files("impressions", [impressions(0, apps=lambda _: "a|b")])))
    with pytest.raises(InputError, match=r"synthesized\.click_feedback\.by: 'apps' is a list"):
        model_inputs(project)
