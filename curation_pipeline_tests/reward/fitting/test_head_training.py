"""What the pipeline's heads learn, from each kind of feedback."""

import numpy as np
import pytest
import torch

from curation_pipeline import load_reward
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.errors import ConfigError
from curation_pipeline.mining.arms import ARMS
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.figures.evaluation_set import held_out_sets
from curation_pipeline.reward.fitting import design_matrix as design
from curation_pipeline.reward.fitting.head_training import train_head
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.training.model_card import model_card
from curation_pipeline_tests.support.projects import (
    ALL_KINDS,
    QUICK_EVALUATION,
    QUICK_TRAINING,
    Sandbox,
    figure,
    learner_of,
    read_rows,
    study,
    write_rows,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_every_kind_is_learned_in_one_checkpoint(mixed, kind):
    assert figure(mixed.project, kind) > (0.6 if kind == "mask" else 0.8)
    for table in ("sample_losses", "review_queue", "hard_subset"):
        assert kind in {row["kind"] for row in mixed.rows(table)}


@pytest.fixture(scope="module")
def hundred_images(tmp_path_factory, resnet):
    box = Sandbox(tmp_path_factory.mktemp("hundred"), resnet).with_images(25)
    box.run("image_embeddings")
    return box


@pytest.mark.parametrize("kind", ["pair", "choice", "ranking"])
def test_comparisons_alone_order_the_images(hundred_images, tmp_path, kind):
    box = hundred_images.copy_to(tmp_path / "pets").with_feedback(kind, "rating")
    box.settings["feedback"][1]["ratio"] = 0
    project = box.set().run("evaluation", **QUICK_TRAINING)
    assert {row["kind"] for row in box.rows("sample_losses")} == {kind}
    assert figure(project, "rating") > 0.8


@pytest.mark.parametrize("head", ["mlp", "residual_mlp"])
def test_networks_train_reproducibly_with_balance_and_flips(embedded, head):
    embedded.set(
        flip=True,
        train={"head": head, "data": "all", "hidden": 16, "max_epochs": 60, "balance_ratings": True},
        evaluation=QUICK_EVALUATION,
    )
    first, second = embedded.run("evaluation"), embedded.run("reward_checkpoint", workdir="again")
    assert figure(first, "rating") > 0.85
    assert first.checkpoint().name == second.checkpoint().name


def test_rating_sources_on_different_scales_do_not_fight(embedded):
    rows = read_rows(embedded.root / "rating.csv")
    write_rows(
        embedded.root / "percent.csv",
        [row | {"rating": 25 * float(row["rating"]) + 100} for row in rows if float(row["rating"]) > 3],
    )

    def errors(*names):
        """The root mean squared error on each file's test rows, of one head on all of the files."""
        learner = learner_of(embedded.set(feedback=[{"kind": "rating", "path": name} for name in names]))
        task = learner.task
        fit = learner.fit(task.train, learner.tune(task.train, task.weight))
        outputs = fit.predict(learner.design, task.rows_of("test"))
        figures = [figure for eval_set in held_out_sets(task, "test", 0) for figure in eval_set.figures([outputs])]
        return [figure.value for figure in figures if figure.metric == "rmse"]

    (alone,) = errors("rating.csv")
    stars, percent = errors("rating.csv", "percent.csv")
    assert stars < 1.25 * alone
    assert percent < 25 * alone


def test_test_labels_change_no_weight(ran, tmp_path):
    before = (ran.project.checkpoint() / "heads.safetensors").read_bytes()
    box = ran.copy_to(tmp_path / "pets")
    box.edit("rating.csv", lambda rows: [row | {"rating": 9} if row["split"] == "test" else row for row in rows])
    assert (box.run("reward_checkpoint").checkpoint() / "heads.safetensors").read_bytes() == before


def test_prompts_count_unless_turned_off_and_long_ones_are_counted(tmp_path, clip):
    box = Sandbox(tmp_path, clip).with_images(5).with_feedback("pair")
    (box.photos / "s0_0.txt").write_text("a photo " * 20)
    for prompts in (True, False):
        project = box.run("reward_checkpoint", prompts=prompts, **QUICK_TRAINING)
        first, second = load_reward(project.checkpoint()).score([box.photos / "s0_0.png"] * 2, ["a photo", "scene 7"])
        assert (abs(first - second) > 1e-4) == prompts
        assert project.metadata("prompt_embeddings")["truncated"] == prompts


def test_the_summary_tells_judgements_from_questions(embedded):
    study(embedded)
    head = embedded.run("reward_checkpoint", **QUICK_TRAINING).metadata("reward_checkpoint")["heads"]["reward/score"]
    assert (head["architecture"], head["rows"] > 100, head["rows"]) == ("linear", True, 6 * head["questions"])


def test_the_model_card_states_what_was_sampled(generated, monkeypatch):
    monkeypatch.setattr("curation_pipeline.reward.fitting.regularisation_search._MAX_TUNING_VALUES", 30_000)
    monkeypatch.setattr(design, "_MAX_SAMPLED_IMAGES", 500)
    learner = generated.learner(generated.rows(3000))
    trained = train_head(learner, learner.task.train, RowWeighting(TrainSettings()), torch.device("cpu"))
    heads = {learner.task.name: trained.summary | {"data": "all"}}
    card = model_card(Checkpoint(generated.embeddings.info, [trained.head], lineage={"heads": heads}), [])
    tuned_on = trained.summary["sampling"]["regularisation_rows"]
    assert 0 < tuned_on < trained.summary["rows"] == len(learner.task.train)
    for words in (
        f"every one of its {len(learner.task.train):,}",
        f"sample of {tuned_on:,} of them",
        "sample of 500 of",
    ):
        assert words in card


def test_evaluation_has_intervals_arms_retrieval_raters_and_slices(mixed, embedded):
    rows = mixed.rows("evaluation")
    assert {row["arm"] for row in rows} == {"checkpoint", "chance", "shortcut", *ARMS, "encoder"}
    assert all(row["low"] <= row["value"] <= row["high"] for row in rows if row["low"] is not None)
    assert {
        "srcc",
        "plcc",
        "rmse",
        "log_loss",
        "calibration_error",
        "inversion_score",
        "iou",
        "prompt_to_image_recall_at_5",
    } < {row["metric"] for row in rows}

    def two_raters(rows):
        first_rater = [
            row | {"rater": "x", "model_a": "m" + row["image_a"][-5], "model_b": "m" + row["image_b"][-5]}
            for row in rows
        ]
        return first_rater + [
            row | {"rater": "y", "winner": row["winner"] if n % 3 else "ab"[row["winner"] == "a"]}
            for n, row in enumerate(first_rater)
        ]

    embedded.with_feedback("pair").edit("pair.csv", two_raters).set(train={"data": "all"})
    embedded.run("evaluation", evaluation={"by": "model", "compare": False, "bootstrap": 20})
    assert [row["value"] for row in embedded.rows("evaluation") if row["arm"] == "raters"] == [pytest.approx(2 / 3)]
    assert "m0 vs m3" in {row["slice"] for row in embedded.rows("evaluation")}
    with pytest.raises(ConfigError, match="no column 'modl'"):
        embedded.run("evaluation", evaluation={"by": "modl", "compare": False, "bootstrap": 20})


@pytest.mark.parametrize("kind", ALL_KINDS)
@pytest.mark.parametrize("count", [1, 3])
def test_tiny_data_with_nothing_held_out_still_runs(embedded, kind, count):
    embedded.with_feedback(kind).edit(f"{kind}.csv", lambda rows: [row | {"split": "train"} for row in rows[:count]])
    project = embedded.run()
    assert np.isfinite(project.table("image_scores")["score"].to_numpy()).all()
    assert len(project.table("sample_losses")) == count
