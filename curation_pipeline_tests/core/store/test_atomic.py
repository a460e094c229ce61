import pytest

from curation_pipeline.core.store.atomic import TEMPORARY_NAME, atomic_path


def write_file(path):
    path.write_text("new")


def write_folder(path):
    path.mkdir()
    (path / "file").write_text("new")


@pytest.mark.parametrize("write", [write_file, write_folder])
def test_the_destination_appears_only_at_the_end(tmp_path, write):
    destination = tmp_path / "parent" / "result"
    with atomic_path(destination) as temporary:
        write(temporary)
        assert TEMPORARY_NAME.fullmatch(temporary.name)
        assert not destination.exists()
    assert list(destination.parent.iterdir()) == [destination]


@pytest.mark.parametrize("write", [write_file, write_folder])
def test_an_interrupted_write_leaves_only_what_was_there(tmp_path, write):
    destination = tmp_path / "result"
    destination.write_text("old")

    def write_until_interrupted():
        with atomic_path(destination) as temporary:
            write(temporary)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_until_interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_with_files_is_never_replaced(tmp_path):
    destination = tmp_path / "result"
    destination.mkdir()
    (destination / "mine").touch()
    with pytest.raises(OSError, match="result"), atomic_path(destination) as temporary:
        write_folder(temporary)
    assert sorted(tmp_path.rglob("*")) == [destination, destination / "mine"]
