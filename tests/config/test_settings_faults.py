import pytest

from installcast.config import load_settings, with_recipe
from installcast.schema.errors import InputError
from tests.ingest.ingesting import CLEAN, installcast

SETTINGS = """\
version: 1
logs:
  impressions:
    path: log.csv
    columns:
      time: time
      user: user
      clicked: clicked
features:
  demand: [ad]
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "log.csv").write_text(CLEAN)
        (tmp_path / "settings.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "settings.yaml"

    return write


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("features:", "featurs:", "featurs: unknown setting; the nearest valid name is 'features'"),
        (
            "  impressions:",
            "  impresions:",
            "logs.impresions: unknown setting; the nearest valid name is 'impressions'",
        ),
        ("user: user", "usr: user", "logs.impressions.columns.usr: unknown role; the nearest valid name is 'user'"),
        ("    path: log.csv\n", "", "logs.impressions.path: missing"),
        ("      clicked: clicked\n", "", "logs.impressions.columns.clicked: missing"),
        ("log.csv", "log.csv\n    time_zone: Europe/Berln", "time_zone: .*nearest valid name is 'Europe/Berlin'"),
        ("log.csv", "log.csv\n    format: parqet", "logs.impressions.format: .*nearest valid name is 'parquet'"),
        ("[ad]", "ad", r"features.demand: .*write a list as \[a, b\]"),
        ("[ad]", "[ad, Clicked]", "features.demand: 'Clicked' is the outcome"),
        ("[ad]", "[ad]\ntraining: {min_count: 0}", "training.min_count: input should be greater than 0, not '0'"),
        ("[ad]", "[ad]\ntraining: 3", "training: expected a section"),
        ("[ad]", "[ad]\nrecipes: {wide: {training: {bin: 9}}}", "recipes.wide.training.bin: .* 'bins'"),
        ("[ad]", "[ad]\n  demand: [price]", "line 11: not valid YAML: 'demand' is given twice"),
        ("time: time", "time: {created_at}", "logs.impressions.columns.time: .*in quotes"),
        ("log.csv", "{day}.csv", "line 4: not valid YAML: .*in quotes"),
        ("log.csv", "*.csv", "line 4: not valid YAML: .*in quotes"),
        ("  demand", "\tdemand", "line 10: not valid YAML: .*indent with spaces"),
        ("version: 1", "version: 2", "version: this installcast reads version 1, not 2"),
        (SETTINGS, "", "expected settings such as"),
        (SETTINGS, "logs: " + "[" * 5000, "nested too deeply"),
    ],
    ids=range(20),
)
def test_a_wrong_setting_is_one_line_with_the_file_and_the_key(write, right, wrong, message):
    file = write(SETTINGS.replace(right, wrong))
    with pytest.raises(InputError, match=message) as refusal:
        load_settings(file)
    assert str(refusal.value).startswith(f"{file}: ")
    assert "\n" not in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "right", "wrong", "parts"),
    [
        ("run", "features:", "featurs:", ["featurs", "'features'"]),
        ("run", "user: user", "user: usr", ["logs.impressions.columns.user", "log.csv has no column 'usr'", "'user'"]),
        ("check", "[ad]", "[prize]", ["features.demand", "log.csv has no column 'prize'", "'price'"]),
        ("check", "log.csv", "logs/*.csv", ["logs.impressions.path: no file matches"]),
        ("check", "[ad]", "[ad]\nquality: {expectations: [{type: expect_column_to_exit, kwargs: {}}]}", ["to_exist'"]),
    ],
)
def test_the_command_exits_with_2_and_no_traceback(write, command, right, wrong, parts):
    file = write(SETTINGS.replace(right, wrong))
    outcome = installcast(command, file)
    (line,) = outcome.stderr.splitlines()
    assert (outcome.returncode, outcome.stdout) == (2, "")
    assert [part for part in (str(file), *parts) if part not in line] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_and_ids_in_the_settings_stay_text(write, encoding):
    text = SETTINGS.replace("log.csv", "log.csv\n    placeholder_users: [007, NO, 1e5, 2026-03-02, null, é]")
    settings = load_settings(write(text.replace("\n", "\r\n").encode(encoding)))
    assert settings.main_log.placeholder_users == ["007", "NO", "1e5", "2026-03-02", "null", "é"]


def test_paths_are_relative_to_the_settings_file(write, tmp_path):
    settings = load_settings(write(SETTINGS))
    assert settings.resolve(settings.workspace) == tmp_path / "workspace"


def test_a_recipe_changes_only_what_it_names(write):
    settings = load_settings(write(SETTINGS + "training: {bins: 8}\nrecipes: {wide: {training: {min_count: 3}}}"))
    training = with_recipe(settings, "wide").training
    assert (training.bins, training.min_count, settings.training.min_count) == (8, 3, 1)


@pytest.mark.parametrize(
    ("crosses", "methods"),
    [
        ("{mlp_reads_gbdt: false}", ["residual"]),
        ("{mlp_reads_gbdt: true}", ["gbdt", "mlp", "residual"]),
        ("{mlp_reads_gbdt: true, methods: [mlp]}", ["mlp"]),
    ],
)
def test_a_network_that_reads_the_trees_brings_their_methods(write, crosses, methods):
    assert load_settings(write(f"{SETTINGS}\ncrosses: {crosses}\n")).crosses.methods == methods
