"""`curation check`."""

import shutil

import pytest

from curation_pipeline.errors import InputError
from curation_pipeline_tests.starter.label_files import rows


def test_check_lists_problems_loads_no_model_and_stores_nothing(rated):
    rated.set(encoder="hf:never/loaded")
    for path in rated.photos.glob("s[0-4]_*.png"):
        path.unlink()
    result = rated.cli("check")
    assert result.exit_code == 1
    assert "rating.csv, line 3: no image is named 's0_1.png'" in result.stdout
    assert not (rated.root / "work").exists()
    shutil.rmtree(rated.photos)
    with pytest.raises(InputError, match="matches no file"):
        rated.cli("check")


def test_check_names_each_encoding_that_is_not_unicode(init):
    table = rows("image,prompt,rating", lambda n: f"p{n}.png,山上的日出,{n}").encode("gbk")
    init({"labels.csv": table, "photos/p0.txt": "un café".encode("cp1252"), "photos/p1.txt": "un café"})
    assert "labels.csv is not Unicode and was read as gb18030, which gives 'p0.png,山上的日出,0'" in init.checked
    assert "p0.txt is not Unicode and was read as cp1252" in init.checked
