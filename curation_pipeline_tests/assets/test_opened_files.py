"""A change to a file that the user's code reads is noticed. Where that cannot be known, the work is done again."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from curation_pipeline.assets.engine.opened_files import OPENED_FILES_LABEL, OpenedFiles
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.sample_losses import sample_losses
from curation_pipeline.core.hashing.code_inspection import find_user_code
from curation_pipeline.core.hashing.file_reads import ReadTracker, current_stamps
from curation_pipeline.core.user_code import load_module
from curation_pipeline.images.file_set import FileSet
from curation_pipeline.images.locations import stamp_of
from curation_pipeline_tests.support.projects import REPOSITORY, Sandbox
from curation_pipeline_tests.support.sources import png, write_files
from curation_pipeline_tests.support.web import serving

HEAD = "from pathlib import Path\nimport numpy as np\nHERE = Path(__file__).parent\n"
BY_MODEL = "def score_fn(model, samples, images, device):\n    return [float(model[0])] * len(samples)\n"
BY_EXPRESSION = "def score_fn(model, samples, images, device):\n    return [float({}[0])] * len(samples)\n"
WEIGHT = "float(np.load(HERE / 'w.npy')[0])"
SAFETENSORS = "from safetensors.numpy import load_file\n"
# Each score file, and the number of rows that a run computes although nothing has changed.
SCORE_FILES = {
    "in the factory": ("def model_factory():\n    return np.load(HERE / 'w.npy')\n" + BY_MODEL, 0),
    "at the top": ("W = np.load(HERE / 'w.npy')\n" + BY_EXPRESSION.format("W"), 0),
    "in a module that it imports": ("from weights_of_loss import W\n" + BY_EXPRESSION.format("W"), 0),
    "unseen, in the factory": (
        SAFETENSORS + "def model_factory():\n    return load_file(HERE / 'w.safetensors')['w']\n" + BY_MODEL,
        0,
    ),
    "unseen, while scoring": (SAFETENSORS + BY_EXPRESSION.format("load_file(HERE / 'w.safetensors')['w']"), 3),
}


@pytest.fixture
def box(tmp_path, resnet):
    write_files(tmp_path / "photos", {f"{number}.png": png(number) for number in range(3)})
    return Sandbox(tmp_path, resnet).set(images=["photos"], feedback=[])


def save_weight(folder, weight):
    np.save(folder / "w.npy", np.array([weight]))
    save_file({"w": np.array([weight])}, folder / "w.safetensors")


def status(box, asset):
    return next(line for line in box.cli("status").stdout.splitlines() if line.startswith(asset))


@pytest.mark.slow
@pytest.mark.parametrize("reads", SCORE_FILES)
def test_new_weights_give_new_losses(box, reads):
    source, computed_unchanged = SCORE_FILES[reads]
    (box.root / "loss.py").write_text(HEAD + source)
    if "weights_of_loss" in source:
        (box.root / "weights_of_loss.py").write_text(HEAD + "W = np.load(HERE / 'w.npy')\n")

    def run():
        project = box.set(losses={"score_file": "loss.py"}).run("sample_losses")
        return project.metadata("sample_losses")["computed"], set(project.table("sample_losses")["loss"].to_pylist())

    save_weight(box.root, 1.0)
    assert [run(), run()] == [(3, {1.0}), (computed_unchanged, {1.0})]
    assert "up to date" in status(box, "sample_losses")
    write_files(box.root / "photos", {"3.png": png(3)})
    assert run() == (computed_unchanged + 1, {1.0})
    save_weight(box.root, 2.0)
    assert run() == (4, {2.0})


@pytest.mark.slow
def test_a_rating_function_and_its_table(box):
    (box.root / "rate.py").write_text(HEAD + "def rate(record):\n    return float(np.load(HERE / 'w.npy')[0])\n")
    box.set(feedback=[{"function": "rate.py:rate"}])
    for weight in (1.0, 2.0):
        save_weight(box.root, weight)
        assert {row["target"][0] for row in box.run("judgements").table("judgements").to_pylist()} == {weight}
        assert "up to date" in status(box, "judgements")
    save_weight(box.root, 3.0)
    assert "stale: a file that your code reads changed" in status(box, "judgements")


@pytest.mark.slow
@pytest.mark.parametrize(("at_the_top", "weight_of_row"), [("None", WEIGHT), (WEIGHT, "W")])
def test_a_plug_in_whose_work_was_remembered(box, at_the_top, weight_of_row):
    (box.root / "mine.py").write_text(
        f"{HEAD}from curation_pipeline.feedback.formats import FORMATS, base\n"
        f"W = {at_the_top}\n"
        "class Scaled(base.Format):\n"
        "    def convert(self, cells):\n"
        f"        return {{**cells.values, 'rating': {weight_of_row}}}\n"
        "FORMATS.register('scaled', Scaled)\n"
    )
    (box.root / "a.csv").write_text("image,rating\n0.png,0\n")
    box.set(plugins=["mine.py"], feedback=[{"format": "scaled", "kind": "rating", "path": "a.csv"}])
    save_weight(box.root, 1.0)
    box.run("judgements")
    assert box.run("judgements", split={"val": 0.2}).metadata("judgements")["reused"] == 1
    save_weight(box.root, 2.0)
    assert box.run("judgements").table("judgements")["target"].to_pylist() == [[2.0]]


@pytest.mark.parametrize(
    ("body", "unseen"),
    [
        ("import json, torch; torch.zeros(1)", ""),
        ("import safetensors", "uses safetensors"),
        ("import torch; lambda: torch.jit.load('a')", "uses jit"),
        ("import os; os.path.exists('a')", "uses exists"),
        ("import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', ''])", "starts another program"),
    ],
)
def test_code_that_may_read_unseen_is_recognised(tmp_path, body, unseen):
    (file := tmp_path / "mine.py").write_text(body)
    with ReadTracker(find_user_code(file)) as watch:
        load_module(file)
    assert (watch.unseen, watch.files) == (unseen, {})


def test_a_watch_sees_folders_and_missing_files_but_not_logs_or_other_code(tmp_path):
    def work():
        list((tmp_path / "weights").iterdir())
        (tmp_path / "log").write_text("done")
        try:
            (tmp_path / "optional").read_text()
        except FileNotFoundError:
            return

    (tmp_path / "weights").mkdir()
    with ReadTracker(find_user_code(work)) as watch:
        work()
        (tmp_path / "log").read_text()
    read = watch.files
    assert set(read) == {str(tmp_path / "weights"), str(tmp_path / "optional")}
    write_files(tmp_path, {"weights/new": b"", "optional": b""})
    assert not read.items() & current_stamps(read).items()


@pytest.mark.slow
def test_a_large_file_from_a_server_without_versions(tmp_path):
    files = {"/a.tar": bytes(65 << 20)}
    with serving(files) as url:
        before = FileSet(f"{url}/a.tar", tmp_path).files()
        files["/a.tar"] = files["/a.tar"][:-1] + b"x"
        assert FileSet(f"{url}/a.tar", tmp_path).files() != before


def test_a_linked_image_from_a_server_without_versions():
    files = {"/a.png": b"one"}
    with serving(files) as url:
        before = stamp_of(f"{url}/a.png")
        assert stamp_of(f"{url}/a.png") == before
        files["/a.png"] = b"two"
        assert stamp_of(f"{url}/a.png") != before


def test_the_first_format_of_the_record_is_read(box):
    (box.root / "loss.py").write_text(BY_MODEL)
    run = Run(box.set(losses={"score_file": "loss.py"}).project.config)
    record = (REPOSITORY / "curation_pipeline_tests" / "released" / "opened-1.json").read_text()
    write_files(run.work.path, {"sample_losses/opened.json": record.replace("ROOT", box.root.as_posix()).encode()})
    assert OpenedFiles(sample_losses, run).versions == {OPENED_FILES_LABEL: "5f1d0c2b9a7e4436"}
    (box.root / "weights.npy").touch()
    assert OpenedFiles(sample_losses, run).versions != {OPENED_FILES_LABEL: "5f1d0c2b9a7e4436"}


BACK_END = """
import torch
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.encoders.spec import BACKENDS

class Loaded(Encoder):
    def __init__(self, name):
        super().__init__()
        self.patches = torch.nn.Conv2d(3, 8, 8, stride=8, bias=False)
        self.patches.weight.data.fill_(float(load_file(HERE / 'w.safetensors')['w'][0]))
        self.preprocessing = Preprocessing(
            resize=(32, 32), crop=(32, 32), fit="squash", interpolation="bicubic", mean=(0.5,) * 3, std=(0.5,) * 3
        )

    def run_image_tower(self, normalised):
        tokens = self.patches(normalised).permute(0, 2, 3, 1)
        return tokens.mean((1, 2)), [tokens]

BACKENDS.register("loaded", Loaded)
"""


@pytest.mark.slow
def test_a_back_end_with_new_weights_gives_new_vectors(box):
    (box.root / "mine.py").write_text(HEAD + SAFETENSORS + BACK_END)
    box.set(plugins=["mine.py"], encoder="loaded:any")
    save_weight(box.root, 1.0)
    assert [box.run("image_embeddings").metadata("image_embeddings")["computed"] for _ in range(2)] == [3, 0]
    save_weight(box.root, 2.0)
    assert box.run("image_embeddings").metadata("image_embeddings")["computed"] == 3
