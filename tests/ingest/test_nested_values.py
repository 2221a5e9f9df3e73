import json

import pyarrow as pa
import pytest

from installcast.ingest import find_files, read_rows
from installcast.ingest.layout import Layout
from installcast.schema.errors import InputError
from tests.ingest.ingesting import events, ingest, parquet

RECORDS = [
    {"clicked": 1, "device": {"id": "u1", "os": "ios", "geo": {"it's/here": 7}}, "tags": ["a"], "app": {"name": "x"}},
    {"clicked": 0, "device": None, "tags": [], "app": {"name": "y"}},
]
RECORDS = [record | {"app.name": "real", "ads": [{"id": 1}]} for record in RECORDS]
FILES = {
    "log.jsonl": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "log.parquet": parquet(**{name: [record[name] for record in RECORDS] for name in RECORDS[0]}),
}
in_each_format = pytest.mark.parametrize("name", FILES)


def settings(name, *features, user="device.id"):
    columns = {"clicked": "clicked", "user": user}
    return {"logs": {"impressions": {"path": name, "columns": columns}}, "features": {"other": list(features)}}


def values(project, *headers):
    (day,) = ingest(project)["impressions"].values()
    stored = {header: column for column, header in day.facts["columns"].items()}
    return events(project, "user_id", *(stored[header] for header in headers))


@in_each_format
def test_members_are_columns_and_a_real_column_with_a_dot_wins(make_project, name):
    project = make_project(settings(name, "Device.OS", "device.geo.it's/here", "app.name"), FILES)
    found = values(project, "device.os", "device.geo.it's/here", "app.name")
    assert found == [(None, None, None, "real"), ("u1", "ios", "7", "real")]


@in_each_format
def test_a_file_tells_its_lists_structs_and_members(make_project, name):
    project = make_project(settings(name, "device.os"), FILES)
    with Layout(project.settings, "impressions").open(project, *find_files(project.settings, "impressions")) as file:
        assert (file.columns.lists, sorted(file.columns.structs)) == (["tags"], ["app", "device", "device.geo"])
        assert sorted(file.columns.members("device")) == ["device.geo.it's/here", "device.id", "device.os"]


@in_each_format
@pytest.mark.parametrize(
    ("feature", "user", "cause"),
    [
        ("ads", "device.id", "'ads'.*: it is a list of structs"),
        ("device.os", "tags", "'tags' is a list, but logs.impressions.columns.user needs one value a row"),
        ("device", "device.id", "'device'.*: it is a struct; name one of its members, such as 'device.id'"),
        ("device.os", "device.geo", "'device.geo'.*: it is a struct"),
    ],
)
def test_a_struct_or_a_list_in_a_role_is_refused_in_training_and_in_scoring(
    make_project, tmp_path, name, feature, user, cause
):
    project = make_project(settings(name, feature, user=user), FILES)
    with pytest.raises(InputError, match=cause):
        ingest(project)
    with pytest.raises(InputError, match=cause), project.duckdb() as engine:
        read_rows(project, engine, tmp_path / name, "given")


@in_each_format
def test_a_list_is_stored_as_a_json_array_whatever_its_values_hold(make_project, name):
    tags = [["a|b", 'é"\\,]\n', None], [], None]
    lines = "".join(json.dumps({"clicked": 1, "user": f"u{at}", "tags": each}) + "\n" for at, each in enumerate(tags))
    files = {"log.jsonl": lines, "log.parquet": parquet(clicked=[1] * 3, user=["u0", "u1", "u2"], tags=tags)}
    found = values(make_project(settings(name, "tags", user="user"), files), "tags")
    assert [cell and json.loads(cell) for _, cell in found] == [tags[0], None, None]


def test_the_keys_of_a_map_are_members(make_project):
    device = pa.array([[("id", "u1"), ("os", "ios")], [("id", "u2")]], pa.map_(pa.string(), pa.string()))
    project = make_project(settings("log", "device.os"), {"log": parquet(clicked=[0, 1], device=device)})
    assert values(project, "device.os") == [("u1", "ios"), ("u2", None)]


def test_members_are_empty_in_a_part_where_no_row_has_the_struct(make_project):
    files = {"log/a": FILES["log.parquet"], "log/b": parquet(clicked=[0], device=[None])}
    assert values(make_project(settings("log", "device.os"), files), "device.os") == [(None, None)] * 2 + [
        ("u1", "ios")
    ]


def test_an_object_whose_keys_are_data_does_not_stop_the_file(make_project):
    record = {"clicked": 1, "device": {"id": "u1", "os": "ios"}, "seen": dict.fromkeys(range(2000), 1)}
    project = make_project(settings("log", "device.os"), {"log": json.dumps(record)})
    assert values(project, "device.os") == [("u1", "ios")]
