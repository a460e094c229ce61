"""A key covers what an asset uses, and no more."""

import json
import shutil
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch

from curation_pipeline.assets.engine.context import restrict_to_declared
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.hashing.objects import Unhashable, object_version
from curation_pipeline_tests.support.projects import REPOSITORY

VERSIONS = """
import json
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.assets.engine.versions import code_version
print(json.dumps({name: code_version(asset) for name, asset in ASSETS.items()}))
"""


@pytest.mark.slow
def test_an_edit_to_the_package_reaches_only_the_assets_that_import_it(tmp_path):
    package = shutil.copytree(REPOSITORY / "curation_pipeline", tmp_path / "curation_pipeline")

    def versions(*edits):
        for file, line in edits:
            (package / file).write_text(f"{(package / file).read_text()}\n{line}\n")
        return json.loads(subprocess.check_output([sys.executable, "-c", VERSIONS], cwd=tmp_path)).items()

    first = versions()
    beside = [(file, "MORE = 1") for file in ("cli/results.py", "export/tables.py", "orchestration/sensor.py")]
    assert versions(*beside, ("reward/fitting/linear.py", "# A comment.")) == first
    assert {name for name, _ in versions(("evaluation/report/galleries.py", "MORE = 1")) - first} == {"report"}
    changed = {name for name, _ in versions(("reward/fitting/linear.py", "MORE = 1")) - first}
    assert {"sample_losses", "reward_checkpoint"} <= changed <= set(list(ASSETS)[4:])


@pytest.mark.parametrize(
    "change",
    [
        {"evaluation": {"max_rows": 30}},
        {"evaluation": {"by": ["rater"]}},
        {"review": {"threshold": 0.4}},
        {"curate": {"topk": 3}},
        {"label_next": {"budget": 2}},
        {"compute": {"batch_size": 3}},
    ],
    ids=str,
)
def test_no_asset_that_status_calls_fresh_does_any_work(ran, tmp_path, change):
    box = ran.copy_to(tmp_path / "pets")
    box.run()  # the copies have other file times
    box.set(**{section: box.settings.get(section, {}) | settings for section, settings in change.items()})
    status = dict(line.split(None, 1) for line in box.cli("status").stdout.splitlines())
    box.run()
    worked = {asset for asset in ASSETS if box.computed(asset)}
    assert not [asset for asset in worked if status[asset] == "up to date"]
    assert any(state != "up to date" for state in status.values()) == ("compute" not in change)
    assert set(box.cli("status").stdout.split()) == {*ASSETS, "up", "to", "date"}


def test_an_asset_cannot_read_a_setting_that_it_does_not_declare(rated):
    config = restrict_to_declared(rated.project.config, ["evaluation.bootstrap"])
    assert config.evaluation.bootstrap == 20
    with pytest.raises(AssertionError, match=r"does not declare 'evaluation\.max_rows'"):
        _ = config.evaluation.max_rows


def losses(box, **settings):
    project = box.run("sample_losses", feedback=[], losses=settings)
    return project.metadata("sample_losses")["computed"], project.table("sample_losses")["loss"][0].as_py()


@pytest.mark.slow
def test_what_a_score_function_captures_is_part_of_its_key(rated):
    offsets, layer = {"all": 1.0}, torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    layer.weight.fill_(10)

    def score(model, samples, images, device):
        return [offsets["all"] + layer(torch.ones(1)).item()] * len(samples)

    assert [losses(rated, score_function=score) for _ in range(2)] == [(60, 11), (0, 11)]
    offsets["all"] = 2.0
    assert losses(rated, score_function=score) == (60, 12)
    layer.weight.fill_(20)
    assert losses(rated, score_function=score) == (60, 22)


@pytest.mark.slow
def test_a_file_that_a_score_file_imports_is_part_of_its_key(rated):
    (rated.root / "loss.py").write_text(
        "import level_of_loss\n\ndef score_fn(model, samples, images, device):\n"
        "    return [level_of_loss.LEVEL] * len(samples)\n"
    )
    for level, computed in ((1, 60), (1, 0), (22, 60)):
        (rated.root / "level_of_loss.py").write_text(f"LEVEL = {level}\n")
        assert losses(rated, score_file="loss.py") == (computed, level)


@pytest.mark.slow
def test_what_cannot_be_hashed_is_not_cached_and_that_is_said(rated, caplog):
    lock = threading.Lock()

    def score(model, samples, images, device):
        with lock:
            return [1.0] * len(samples)

    assert [losses(rated, score_function=score) for _ in range(2)] == [(60, 1), (60, 1)]
    assert "sample_losses is computed anew in every run" in caplog.text


@pytest.mark.slow
def test_object_versions_tell_values_apart_and_agree_between_processes():
    def adding(step):
        return lambda value: value + step

    values = [
        1,
        1.0,
        True,
        "1",
        b"1",
        (1,),
        [1],
        {1},
        {1: 1},
        [[1], 2],
        [[1, 2]],
        adding(1),
        adding(2),
        partial(max, 1),
    ]
    values += [np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), torch.zeros(2), torch.zeros(2, dtype=torch.bfloat16)]
    assert len(set(map(object_version, values))) == len(values)
    program = (
        "from curation_pipeline.core.hashing.objects import *; print(object_version(lambda x: x in {'a', 'b', 'c'}))"
    )
    printed = {subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(printed) == 1
    with pytest.raises(Unhashable):
        object_version({"lock": threading.Lock()})


@pytest.mark.slow
def test_a_project_file_among_the_images_is_no_image_file(rated):
    rated.set(images=["."]).run("raw_images")
    assert rated.set(curate={"topk": 3}).run("raw_images").metadata("raw_images")["computed"] == 0
    rated.set(curate={"topk": 4})
    assert "image files changed" not in rated.cli("status").stdout
    (rated.photos / "s0_0.txt").write_text("another caption")
    assert "image files changed" in rated.cli("status").stdout
