import pytest

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.errors import ConfigError


def load(folder, text, encoding="utf-8"):
    (folder / "curation.yaml").write_bytes(text.encode(encoding))
    return load_config(folder)


def test_defaults_and_paths_are_relative_to_the_file(tmp_path):
    config = load(tmp_path, "images: [photos]")
    assert (config.work_path, config.cache_path) == (tmp_path / "work", tmp_path / "work" / "cache")
    assert config.encoder == "hf:google/siglip-base-patch16-224"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_from_notepad(tmp_path, encoding):
    config = load(tmp_path, "name: Café 2\r\nimages: [my\\photos]\r\nselect:\r\n\ttopk: 3\r\n", encoding)
    assert (config.key_prefix, config.select.topk) == ("Cafe_2", 3)
    assert config.resolve(config.images[0].path) == tmp_path / "my" / "photos"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("images: [a]\nencodr: x", "unknown key 'encodr'. Did you mean 'encoder'"),
        ("images: [a]\nprecision: int8", "unknown key 'precision'. It belongs under 'compute'"),
        ("images: [a]\ncompute: {detail: true}", "compute: unknown key 'detail'. It belongs at the top level"),
        ("images: [a]\nencoder: timm:a, hf:b", "encoder: write several encoders as a list in brackets"),
        ("images: [a]\nselect: {topratio: 1}", "select: unknown key 'topratio'. Did you mean 'top_ratio'"),
        ("name: x", "'images' is required"),
        ("images: [a]\nimages: [b]", "line 2.*given twice"),
        ("images: [a\nseed: 1", "lines 1 to 2: not valid YAML"),
        ("images: [a]\nselect: {top_ratio: 0.3\n", "line 2: not valid YAML"),
        ("images: [a]\nseed 1\nname: x", "lines 2 to 3: not valid YAML"),
        ("images: [a]\nseed: 1\n- b", "line 3: not valid YAML"),
        ("images: [a]\nselect: {top_ratio: 30}", "select.top_ratio: should be less than or equal to 1"),
        ("images: [a]\nsplit: {val: 0.5, test: 0.5}", "nothing is left to train on"),
        ("images: [a]\nfeedback: [{path: x.csv}]", r"feedback\[0\]: give a 'kind'"),
        ("", "expected settings"),
        ("images: [a]\ncurate: {drop_near_duplicates: true}", r"removed.*write 'drop_issues: \[near_duplicate\]'"),
        ("images: [a]\ntrain: {head: auto}", "train.head: 'auto' has been removed.*leave 'head' out"),
    ],
)
def test_a_mistake_names_its_place_and_cause(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("settings", "total", "count"),
    [
        ({"top_ratio": 0.29}, 100, 29),
        ({"top_ratio": 0.5, "topk": 7}, 100, 7),
        ({"top_ratio": 0.05, "topk": 7}, 100, 5),
        ({"topk": 70}, 10, 10),
        ({}, 99, 29),
    ],
)
def test_subset_size_is_exact(settings, total, count):
    assert SelectSettings(**settings).subset_size(total) == count
