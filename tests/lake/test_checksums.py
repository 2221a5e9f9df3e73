import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from installcast.lake import Lake, Step
from installcast.lake.checksums import add_checksum, is_whole
from installcast.lake.storage import Storage
from installcast.schema.errors import DamagedError, LostTableError

TABLE = pa.table({"weight": [0.5, 1.5, 2.5]})
STEP = Step("weights", "2026-03-01", lambda output: pq.write_table(TABLE, output.path("rows")))


def test_no_flipped_bit_changes_a_table_unnoticed(tmp_path):
    pq.write_table(TABLE, file := tmp_path / "table.parquet")
    assert is_whole(file)  # as the first release stored it
    add_checksum(file)
    content = file.read_bytes()
    assert pq.read_table(file) == duckdb.read_parquet(str(file)).to_arrow_table() == TABLE
    label = content.index(b"installcast.crc32:")
    for place in range(len(content)):
        flipped = tmp_path / f"{place}.parquet"
        flipped.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        assert is_whole(flipped) == (label <= place < label + 18)  # with no label, the rest is still as it was


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: b"", lambda old: old[:9] + b"!" + old[10:]])
def test_a_damaged_table_is_set_aside_and_built_again(tmp_path, damage):
    lake = Lake(Storage(tmp_path))
    (path,) = lake.paths([manifest := lake.ensure(STEP)], "rows")
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(LostTableError, match=r"weights/2026-03-01 .* the next run builds it again"):
        lake.paths([manifest], "rows")
    assert (tmp_path / "damaged" / manifest.files["rows"][0]).read_bytes() == damaged
    with pytest.raises(DamagedError, match="is missing"):
        lake.paths([manifest], "rows")
    assert pq.read_table(*lake.paths([lake.ensure(STEP)], "rows")) == TABLE


def test_damage_to_a_table_with_no_checksum_is_found_when_a_build_fails_on_it(tmp_path):
    lake = Lake(Storage(tmp_path))
    (path,) = lake.paths([manifest := lake.ensure(STEP)], "rows")
    pq.write_table(TABLE, path)
    path.write_bytes(b"PAR1" + b"\xff" * 20 + path.read_bytes()[24:])

    def build(output):
        duckdb.read_parquet(str(*lake.paths([manifest], "rows"))).fetchall()

    with pytest.raises(LostTableError, match="moved to damaged/"):
        lake.ensure(Step("sums", "2026-03-01", build, [manifest]))
    lake.ensure(Step("sums", "2026-03-01", build, [lake.ensure(STEP)]))
