import pytest

from tests.serving.handmade import Market


@pytest.fixture
def market(make_project):
    return Market(make_project)
