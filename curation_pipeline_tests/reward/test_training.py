import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from curation_pipeline import load_reward
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.mining.arms import ARMS
from curation_pipeline.reward.fitting.linear import LinearProblem
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.support.projects import ALL_KINDS, Sandbox, figure, learner_of, read_rows, write_rows


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_every_kind_is_learned_in_one_checkpoint(mixed, kind):
    assert figure(mixed.project, kind) > (0.6 if kind == "mask" else 0.8)
    for table in ("sample_losses", "review_queue", "hard_subset"):
        assert kind in {row["kind"] for row in mixed.rows(table)}


@pytest.mark.parametrize("kind", ["pair", "choice", "ranking"])
def test_comparisons_alone_order_the_images(tmp_path, resnet, kind):
    box = Sandbox(tmp_path, resnet).with_images(25).with_feedback(kind, "rating")
    box.settings["feedback"][1]["ratio"] = 0
    project = box.set().run("evaluation", evaluation={"compare": False})
    assert {row["kind"] for row in box.rows("sample_losses")} == {kind}
    assert figure(project, "rating") > 0.8


def test_the_linear_fit_is_ridge_regression_and_its_losses_are_out_of_fold(rated):
    learner = learner_of(rated)
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    features, ratings = learner.design.rows(task.item[entries])[:, 0, :-1].numpy(), task.target[entries, 0]
    found = learner.fit(task.train, Regularisation(l2=3)).predict(learner.design, task.train)[entries, 0, 0]
    np.testing.assert_allclose(found, Ridge(1.5).fit(features, ratings).predict(features), atol=0.01)
    expected = np.zeros(len(ratings))
    for inside in (learner.folds.of_rows(task.train) == fold for fold in range(3)):
        expected[inside] = (
            Ridge(learner.regularisation.l2 / 2).fit(features[~inside], ratings[~inside]).predict(features[inside])
        )
    np.testing.assert_allclose(learner.held_out_outputs[entries, 0, 0], expected, atol=0.08)  # folds share one scale
    assert len(set(zip(task.group[task.train], learner.folds.of_rows(task.train), strict=True))) == len(
        set(task.group[task.train])
    )


def test_the_fit_on_pairs_is_logistic_regression(rated):
    learner = learner_of(rated.with_feedback("pair"))
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    first, second = (learner.design.rows(task.item[entries + side])[:, 0, :-1].numpy() for side in (0, 1))
    outputs = learner.fit(task.train, Regularisation(l2=2)).predict(learner.design, task.train)[:, 0, 0]
    reference = LogisticRegression(C=0.5, fit_intercept=False).fit(first - second, task.target[entries, 0])
    np.testing.assert_allclose(
        outputs[entries] - outputs[entries + 1], reference.decision_function(first - second), atol=0.03
    )


@pytest.mark.parametrize("head", ["mlp", "residual_mlp"])
def test_networks_train_reproducibly_with_balance_and_flips(rated, head):
    rated.set(
        flip=True,
        train={"head": head, "data": "all", "hidden": 16, "max_epochs": 60, "balance_ratings": True},
        evaluation={"compare": False},
    )
    first, second = rated.run("evaluation"), rated.run("reward_checkpoint", workdir="again")
    assert figure(first, "rating") > 0.85
    assert first.checkpoint().name == second.checkpoint().name


def test_rating_sources_on_different_scales_do_not_fight(rated):
    rows = read_rows(rated.root / "rating.csv")
    write_rows(
        rated.root / "percent.csv",
        [row | {"rating": 25 * float(row["rating"]) + 100} for row in rows if float(row["rating"]) > 3],
    )

    def errors(*names):
        rated.run("evaluation", feedback=[{"kind": "rating", "path": name} for name in names], train={"data": "all"})
        return [
            r["value"]
            for r in rated.rows("evaluation")
            if (r["arm"], r["split"], r["metric"]) == ("checkpoint", "test", "rmse")
        ]

    (alone,), (stars, percent) = errors("rating.csv"), errors("rating.csv", "percent.csv")
    assert stars < 1.25 * alone
    assert percent < 25 * alone


def test_a_fit_that_starts_at_an_overflowing_gain_stays_finite(rated):
    learner = learner_of(rated.with_feedback("rating", "pair"))
    task, start = learner.task, learner.fit(learner.task.train)
    start.calibration.values[1, 0] = 100
    fit = LinearProblem(learner.design, task, task.train, task.weight).fit(learner.regularisation, start)
    assert np.isfinite(fit.predict(learner.design, task.train)).all()


def test_test_labels_change_no_weight(rated):
    before = (rated.run("reward_checkpoint").checkpoint() / "heads.safetensors").read_bytes()
    rated.edit("rating.csv", lambda rows: [row | {"rating": 9} if row["split"] == "test" else row for row in rows])
    assert (rated.run("reward_checkpoint").checkpoint() / "heads.safetensors").read_bytes() == before


def test_prompts_count_unless_turned_off_and_long_ones_are_counted(tmp_path, clip):
    box = Sandbox(tmp_path, clip).with_images(5).with_feedback("pair")
    (box.photos / "s0_0.txt").write_text("a photo " * 20)
    for prompts in (True, False):
        project = box.run("reward_checkpoint", prompts=prompts)
        first, second = load_reward(project.checkpoint()).score([box.photos / "s0_0.png"] * 2, ["a photo", "scene 7"])
        assert (abs(first - second) > 1e-4) == prompts
        assert project.metadata("prompt_embeddings")["truncated"] == prompts


def test_evaluation_has_intervals_arms_retrieval_raters_and_slices(mixed, rated):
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
        own = [
            row | {"rater": "x", "model_a": "m" + row["image_a"][-5], "model_b": "m" + row["image_b"][-5]}
            for row in rows
        ]
        return own + [
            row | {"rater": "y", "winner": row["winner"] if n % 3 else "ab"[row["winner"] == "a"]}
            for n, row in enumerate(own)
        ]

    rated.with_feedback("pair").edit("pair.csv", two_raters).run(
        "evaluation", evaluation={"by": "model", "compare": False}
    )
    assert [row["value"] for row in rated.rows("evaluation") if row["arm"] == "raters"] == [pytest.approx(2 / 3)]
    assert "m0 vs m3" in {row["slice"] for row in rated.rows("evaluation")}
    with pytest.raises(ConfigError, match="no column 'modl'"):
        rated.run("evaluation", evaluation={"by": "modl"})


@pytest.mark.parametrize("kind", ALL_KINDS)
@pytest.mark.parametrize("count", [1, 3])
def test_tiny_data_with_nothing_held_out_still_runs(rated, kind, count):
    rated.with_feedback(kind).edit(f"{kind}.csv", lambda rows: [row | {"split": "train"} for row in rows[:count]])
    project = rated.run()
    assert np.isfinite(project.table("image_scores")["score"].to_numpy()).all()
    assert len(project.table("sample_losses")) == count
