"""Each tutorial works from its first command to its last, on files like those that it describes."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from curation_pipeline import materialize
from curation_pipeline.core.config.loading import load_config
from curation_pipeline_tests.docs.pages import commands_in, examples_in
from curation_pipeline_tests.docs.terminal import Terminal
from curation_pipeline_tests.support import projects
from curation_pipeline_tests.support.apps import serving
from curation_pipeline_tests.support.projects import REPOSITORY, Sandbox, read_rows, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def terminal(tmp_path, monkeypatch, resnet):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    with Terminal(resnet, tmp_path) as terminal:
        yield terminal


def examples_of(tutorial, language):
    page = REPOSITORY / "docs" / "tutorials" / f"{tutorial}.md"
    return [example.text for example in examples_in(page) if example.language == language]


def type_all(terminal, shell_examples):
    for text in shell_examples:
        for words in commands_in(text):
            terminal.type(words)


def run_python(text):
    return subprocess.run([sys.executable, "-c", text], capture_output=True, text=True, check=True).stdout


def test_sorting_a_folder(terminal, rated):
    no_captions = shutil.ignore_patterns("*.txt")
    shutil.copytree(rated.photos, "photos", ignore=no_captions)
    shutil.copytree(rated.photos, "new_photos", ignore=no_captions)
    open_the_app, use_the_checkpoint = examples_of("photo-folder", "sh")
    type_all(terminal, [open_the_app])

    # What the reader does in the app: give stars, and select the best 10. The commands must catch up themselves.
    project = materialize("photos")
    quality = {name: rating for scene in rated.scenes for name, rating in scene.items()}
    with serving(SimpleNamespace(project=project)) as app:
        for name, image_id in list(app.ids().items())[:50]:
            app.answer("stars", [image_id], round(quality[name]))
        app.ask("save_selection", selection={"keep": "best", "count": 10})

    type_all(terminal, [use_the_checkpoint])
    assert {"curation.yaml", "curation_answers", "curation_work"} <= {path.name for path in Path.cwd().iterdir()}
    kept = {path.name for path in Path("../best").glob("*.png")}
    assert len(kept) == 10
    assert min(quality[name] for name in kept) > 2
    assert len(read_rows(Path("../scores.csv"))) == 60


def test_analysing_a_crowd_study(terminal, rated):
    projects.study(rated.with_images(0, unlabelled=2))
    shutil.copytree(rated.photos, "study", ignore=shutil.ignore_patterns("*.txt"))
    shutil.copy(rated.root / "rating.csv", "study/labels.csv")
    assert examples_of("crowd-study", "text")[0].startswith(",".join(read_rows(Path("study/labels.csv"))[0]))

    type_all(terminal, examples_of("crowd-study", "sh"))
    Path("shown.yaml").write_text(examples_of("crowd-study", "yaml")[0])
    (shown,), (written,) = load_config(Path("shown.yaml")).feedback, load_config(Path("curation.yaml")).feedback
    assert (written.kind, written.path, written.columns) == (shown.kind, shown.path, shown.columns)
    assert {"bias", "agreement", "unreliable"} <= set(read_rows(Path("raters.csv"))[0])
    assert {"n", "mean", "consensus", "low", "high"} <= set(read_rows(Path("consensus.csv"))[0])
    assert len(read_rows(Path("next.csv"))) >= 8
    printed = run_python(examples_of("crowd-study", "python")[0])
    assert "cv checkpoint" in printed
    assert "cv ceiling" in printed


def test_training_a_reward(terminal, tmp_path, resnet):
    box = Sandbox(tmp_path / "made", resnet).with_images(15).with_feedback("pair")
    shutil.copytree(box.photos, "samples", ignore=shutil.ignore_patterns("*.txt"))
    shutil.copy("samples/s0_0.png", "samples/barn_0.png")
    columns = examples_of("rl-reward", "text")[0].splitlines()[0].split(",")
    votes = [row | {"prompt": row["image_a"].partition("_")[0]} for row in read_rows(box.root / "pair.csv")]
    write_rows(Path("votes.csv"), [{column: vote[column] for column in columns} for vote in votes])
    Path("curation.yaml").write_text(examples_of("rl-reward", "yaml")[0])

    *up_to_curl, export = examples_of("rl-reward", "sh")
    type_all(terminal, up_to_curl)
    assert all(f'"{key}"' in terminal.last_output for key in ("score", "cautious", "novelty"))
    type_all(terminal, [export])
    assert "torch.Size([2, 3, 256, 256])" in run_python(examples_of("rl-reward", "python")[0])
