import pytest

from installcast.config.modelling import Training
from installcast.schema import mapped
from installcast.tasks.run import run
from tests.commands.network import champion, configure


@pytest.mark.slow
def test_examples_that_are_mapped_from_disk_give_the_same_champion(tmp_path, monkeypatch):
    def trained(name):
        (tmp_path / name).mkdir()
        project = configure(tmp_path / name, days=[1, 2, 3], training={"l2": Training().l2})
        assert run(project)["served"]
        return champion(project)

    in_memory, sizes = trained("memory"), []
    monkeypatch.setattr(mapped, "SMALLEST_MAPPED", 100)
    monkeypatch.setattr(mapped, "_map", lambda file, map_file=mapped._map: sizes.append(file.tell()) or map_file(file))
    assert trained("disk") == in_memory
    assert sum(sizes) > 6000 * 100
