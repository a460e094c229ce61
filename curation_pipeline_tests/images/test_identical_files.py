"""Reading an image that several files hold, when some of them have gone since the scan."""

import shutil
import tarfile

import pytest

from curation_pipeline.errors import CurationError
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.tables import export_listing
from curation_pipeline_tests.support.projects import Sandbox, picture


def export_all(project, destination):
    """Exports `a.png` as a folder, from the stored listing of the files, and returns the bytes written."""
    files = project.table("raw_images")
    export_listing(Listing(project, "image_scores", files.slice(0, 1)), destination, "folder")
    return (destination / "a.png").read_bytes()


@pytest.mark.parametrize("first_source", ["photos", "shard.tar"])
def test_an_export_reads_any_copy_and_names_a_file_with_none(tmp_path, first_source):
    box = Sandbox(tmp_path / "project", "timm:resnet10t")
    picture(1).save(box.photos / "a.png")
    data = (box.photos / "a.png").read_bytes()
    with tarfile.open(box.root / "shard.tar", "w") as shard:
        shard.add(box.photos / "a.png", "a.png")
    copies = box.root / "copies"
    copies.mkdir()
    for name in ("b.png", "c.png"):
        shutil.copy(box.photos / "a.png", copies / name)
    project = box.set(images=[first_source, "copies"]).run("raw_images")

    (box.photos / "a.png").unlink()
    (box.root / "shard.tar").unlink()
    picture(2).save(copies / "b.png")
    assert export_all(project, tmp_path / "from the third") == data

    (copies / "c.png").unlink()
    with pytest.raises(CurationError, match=r"a\.png cannot be exported"):
        export_all(project, tmp_path / "from none")
