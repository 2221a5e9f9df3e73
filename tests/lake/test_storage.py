import errno
import os

import pytest

from installcast.lake.storage import Storage


def test_only_a_stored_object_exists(tmp_path):
    storage = Storage(tmp_path)
    storage.create("day/part", b"rows")
    assert [key for key in ("day/part", "day", "day/other", "day/part/below") if storage.exists(key)] == ["day/part"]


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
def test_an_object_that_cannot_be_reached_is_not_taken_for_absent(tmp_path, monkeypatch, code):
    def refuse(*_arguments, **_options):
        raise OSError(code, os.strerror(code))

    storage = Storage(tmp_path)
    storage.create("day/part", b"rows")
    with pytest.raises(OSError, match=os.strerror(code)), monkeypatch.context() as patch:
        patch.setattr(os, "stat", refuse)
        storage.exists("day/part")
