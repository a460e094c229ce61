import shutil

import pytest
from PIL import Image, ImageEnhance, ImageFilter

from curation_pipeline.errors import ConfigError
from curation_pipeline_tests.support.pictures import drawing
from curation_pipeline_tests.support.projects import Sandbox, read_rows, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def box(tmp_path, resnet):
    box = Sandbox(tmp_path / "box", resnet)
    for number in range(40):
        drawing(number).save(box.photos / f"{number}.png")
    return box


def issues(box):
    return {row["path"]: row for row in box.run("image_issues").table("image_issues").to_pylist()}


def test_each_fault_is_named_and_sound_images_are_not(box):
    planted = {
        "blank": Image.new("RGB", (240, 200), "black"),
        "dark": ImageEnhance.Brightness(drawing(50)).enhance(0.2),
        "bright": Image.blend(drawing(51), Image.new("RGB", (240, 200), "white"), 0.75),
        "blurry": drawing(52).filter(ImageFilter.GaussianBlur(3)),
        "small": drawing(53).resize((48, 40)),
        "odd_shape": drawing(54, (500, 120)),
    }
    for name, image in planted.items():
        image.save(box.photos / f"{name}.png")
    drawing(0).resize((150, 125)).save(box.photos / "resized.jpg", quality=60)
    drawing(1).crop((20, 10, 230, 190)).save(box.photos / "cropped.png")
    shutil.copy(box.photos / "2.png", box.photos / "same.png")
    found = issues(box)
    assert [name for name in planted if name not in found[f"{name}.png"]["issues"]] == []
    assert set(found["blank.png"]["issues"]) <= {"blank", "outlier"}
    for number, copy in enumerate(["resized.jpg", "cropped.png", "same.png"]):
        assert found[f"{number}.png"]["cluster"] == found[copy]["cluster"] is not None
        assert "near_duplicate" in found[f"{number}.png"]["issues"]
    assert len({row["cluster"] for row in found.values()}) == 4
    assert {issue for number in range(3, 40) for issue in found[f"{number}.png"]["issues"]} <= {"outlier"}
    assert sum(bool(found[f"{number}.png"]["issues"]) for number in range(3, 40)) <= 2


def test_only_new_content_is_measured_and_the_result_is_that_of_a_fresh_folder(box):
    issues(box)
    (box.photos / "0.png").rename(box.photos / "moved.png")
    drawing(1).resize((120, 100)).save(box.photos / "new.png")
    box.cli("gc")
    found = issues(box)
    assert box.computed("image_issues") == 1
    shutil.rmtree(box.root / "work")
    assert [(row["issues"], row["cluster"]) for row in issues(box).values()] == [
        (row["issues"], row["cluster"]) for row in found.values()
    ]


def test_drop_issues_works_without_labels_and_keeps_the_original(box):
    drawing(0).resize((120, 100)).save(box.photos / "copy.png")
    Image.new("RGB", (240, 200)).save(box.photos / "blank.png")
    box.set(curate={"drop_issues": ["blank", "near_duplicate"]}).materialize()
    box.cli("export", box.root / "kept.csv")
    assert {row["path"] for row in read_rows(box.root / "kept.csv")} == {f"{number}.png" for number in range(40)}
    assert "1 blank" in box.project.report().read_text()

    write_rows(box.root / "stars.csv", [{"image": f"{number}.png", "rating": number % 5} for number in range(40)])
    box.set(feedback=[{"kind": "rating", "path": "stars.csv"}], evaluation={"compare": False, "bootstrap": 0})
    box.set(curate={"drop_issues": ["blank", "near_duplicate"], "min_percentile": 0}).run("curated_images")
    assert {row["path"] for row in box.rows("curated_images")} == {f"{number}.png" for number in range(40)}
    with pytest.raises(ConfigError, match="Did you mean 'blurry'"):
        box.run(curate={"drop_issues": "blury"})
