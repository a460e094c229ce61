import pytest

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.files import IMAGES
from curation_pipeline.core.config.loading import load_config
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.sources import captions, pack, png, streamed, write_files

FILES = {
    "a.png": png(0),
    "a.caption": b"a fox",
    "b.png": png(1),
    "b.caption": b"passed over",
    "b.txt": b"a hen",
    "c.png": png(2),
    "c.txt": b"an owl",
    "c.caption": b"passed over",
    "d.png": png(3),
}


@pytest.mark.parametrize("path", ["photos", "photos/*.png", "set.tar"])
def test_a_caption_file_is_read_unless_there_is_a_txt(tmp_path, path):
    write_files(tmp_path / "photos", FILES)
    pack(tmp_path / "set.tar", FILES.items())
    expected = {"a.png": "a fox", "b.png": "a hen", "c.png": "an owl", "d.png": None}
    assert captions(tmp_path, path) == expected
    assert {row.images[0][0]: row.prompt for row in streamed(tmp_path, path)} == expected


@pytest.mark.slow
@pytest.mark.parametrize("path", ["photos", "photos/*.png"])
def test_an_edited_caption_file_is_noticed_and_its_tag_is_a_rating(tmp_path, resnet, path):
    box = Sandbox(tmp_path, resnet).set(images=[path], feedback=[{"format": "quality_tags"}])
    write_files(box.photos, FILES)
    box.run("raw_images")
    before = list(IMAGES.stamps(Run(load_config(box.file))))
    (box.photos / "a.caption").write_text("a fox, best quality")
    assert list(IMAGES.stamps(Run(load_config(box.file)))) != before
    rated = [row for row in box.run("judgements").table("judgements").to_pylist() if row["status"] == "ok"]
    assert [(row["prompt"], row["target"]) for row in rated] == [("a fox", [8.5])]
