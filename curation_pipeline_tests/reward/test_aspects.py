"""With several aspects, everything takes the same one: the first that says how good an image is."""

import json

import pyarrow as pa
import pytest

from curation_pipeline import load_reward
from curation_pipeline.app.answers.names import Names
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.export.portable.__main__ import import_folder
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA
from curation_pipeline.mining.label_next.table import aspect_without_labels
from curation_pipeline.reward.aspects import default_aspect, score_meanings
from curation_pipeline.reward.tasks.building import build_tasks
from curation_pipeline.serving.served import RewardHolder
from curation_pipeline_tests.reward.generated import hashed
from curation_pipeline_tests.support.projects import Sandbox


def aspects_in_app(config):
    """Returns the aspects that the app offers, its default first."""
    workspace = Workspace(config)
    return Names(workspace.answers, workspace.results).aspects


@pytest.fixture(scope="module")
def box(tmp_path_factory, resnet):
    """A project that lists its classes, `tone`, before its ratings, `quality`."""
    box = Sandbox(tmp_path_factory.mktemp("aspects"), resnet).with_images(8, unlabelled=1)
    box.with_feedback("class", "rating").run()
    return box


@pytest.mark.parametrize(
    ("heads", "default"),
    [
        ([("stain", "regions"), ("tone", "classes"), ("zest", "score"), ("appeal", "score")], "zest"),
        ([("taste", "classes"), ("appeal", "score"), ("taste", "score")], "taste"),
        ([("tone", "classes"), ("stain", "regions")], "tone"),
    ],
)
def test_the_default_is_the_first_that_says_how_good_an_image_is(heads, default):
    assert default_aspect(score_meanings(heads)) == default


@pytest.mark.slow
def test_python_the_tables_the_server_and_the_app_agree(box):
    reward = load_reward(box.project.checkpoint())
    assert reward.checkpoint.heads[0].spec.aspect == "tone"
    first = box.rows("image_scores")[0]
    assert first["aspect"] == "quality"
    assert reward.score(box.photos / first["path"]) == pytest.approx([first["score"]], abs=0.01)
    assert {row["aspect"] for table in ("curated_images", "label_next") for row in box.rows(table)} == {"quality"}
    assert RewardHolder(box.root, None, cautious=None, device="cpu", batch_size=1).current.aspect == "quality"
    assert reward.aspects == aspects_in_app(box.project.config) == ["quality", "tone"]


@pytest.mark.slow
def test_the_exported_folder_agrees(box, tmp_path):
    box.cli("export-reward", tmp_path / "carried", "--runtime", "torch")
    image = box.photos / "s0_1.png"
    wanted = load_reward(box.project.checkpoint()).score(image, aspect="quality", cautious=True)
    assert import_folder(tmp_path / "carried", "with_two_aspects").load().score(image) == pytest.approx(
        wanted, abs=0.01
    )


@pytest.mark.slow
def test_a_project_with_a_given_checkpoint_takes_its_default(box, tmp_path):
    (tmp_path / "curation.yaml").write_text(json.dumps({"images": [str(box.photos)], "checkpoint": str(box.root)}))
    config = load_config(tmp_path)
    assert run_stages(config)["label_next"].table()["aspect"].unique().to_pylist() == ["quality"]
    assert aspects_in_app(config)[0] == "quality"


def test_the_default_is_known_before_any_run(tmp_path):
    feedback = [
        {"format": "folders", "aspect": "breed"},
        {"format": "folders", "aspect": "taste", "scores": {"a": 0, "b": 1}},
    ]
    (tmp_path / "curation.yaml").write_text(json.dumps({"images": ["."], "feedback": feedback}))
    config = load_config(tmp_path)
    assert aspects_in_app(config)[0] == aspect_without_labels(config, None) == "taste"


def test_among_the_apps_aspects_the_oldest_that_says_how_good_an_image_is(tmp_path):
    (tmp_path / "curation.yaml").write_text("images: [.]")
    (folder := tmp_path / "curation_answers").mkdir()
    days = {"breed.classes": 1, "taste.stars": 2, "appeal.stars": 3, "taste.pairs": 4}
    for name, day in days.items():
        answer = json.dumps({"time": f"2025-01-0{day}T10:00:00.000Z"})
        (folder / f"{name}.jsonl").write_text(f"\nan edited line\n{answer}\n")
    (folder / "aaa.likes.jsonl").write_text("{}\n")
    config = load_config(tmp_path)
    assert [entry.aspect for entry in config.feedback] == ["breed", "taste", "taste", "appeal", "aaa"]
    assert aspects_in_app(config)[0] == aspect_without_labels(config, None) == "taste"


def test_tasks_keep_the_order_of_the_project_file():
    aspects = [f"aspect {number}" for number in range(200, 0, -1)]
    common = {"kind": "rating", "source": "a.csv", "status": "ok", "weight": 1.0, "split": "train", "group": "g"}
    rows = [
        common | {"aspect": aspect, "sample_id": hashed(aspect), "image_ids": [hashed(0)], "target": [1.0]}
        for aspect in aspects
    ]
    tasks = build_tasks(pa.Table.from_pylist(rows, JUDGEMENTS_SCHEMA), None, [], None)
    assert [task.aspect for task in tasks] == aspects
