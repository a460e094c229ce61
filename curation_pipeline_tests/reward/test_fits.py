"""Fits on every row, and carrying them to later assets and later runs."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.config.training import EvaluationSettings, TrainSettings
from curation_pipeline.mining import arms as arms_module
from curation_pipeline.mining.arms import ARMS, Arms
from curation_pipeline.mining.review.suspicion import review_labels
from curation_pipeline.mining.strategies.selection import Pool
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.figures.evaluation_set import CV
from curation_pipeline.reward.fitting import design_matrix as design
from curation_pipeline.reward.fitting import projected_features as projected
from curation_pipeline.reward.fitting.fit_files import encode_fits, restore_fits, warm_start
from curation_pipeline.reward.fitting.head_training import train_head
from curation_pipeline.reward.fitting.linear import LinearProblem
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.reward.tasks import task as tasks
from curation_pipeline.training.model_card import model_card
from curation_pipeline_tests.reward.generated import Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "cache")


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(tasks, "LARGE_TASK_ROWS", 1000)


@pytest.fixture
def starts(monkeypatch):
    """The start of every fit that is made."""
    seen, fit = [], LinearProblem.fit

    def spy(self, regularisation, start=None, **options):
        seen.append(start)
        return fit(self, regularisation, start, **options)

    monkeypatch.setattr(LinearProblem, "fit", spy)
    return seen


def saved(file, own):
    file.write_bytes(encode_fits([own]))
    return file


def arms_of(own, flag_every=20, most=20_000):
    """Flags and the subset follow from each judgement's own key, so that added rows leave the others' alone."""
    task = own.task
    rows = task.train[np.argsort(task.table_rows[task.train])]
    draw, nothing = task.row_keys[rows], np.zeros(len(rows))
    pool = Pool(task.table_rows[rows], nothing, nothing, draw % flag_every == 0, nothing.astype(int) - 1, [own])
    select, settings = SelectSettings(strategy="learnable"), EvaluationSettings(random_seeds=1, max_rows=most)
    subset = pool.table_rows[: len(pool) // 20]

    def review(inner):
        return review_labels(inner, np.full(len(task.source), -1))

    return Arms(own, pool, subset, select, settings, RowWeighting(TrainSettings()), review)


@pytest.mark.parametrize("kind", ["pair", "rating"])
def test_a_fit_that_is_streamed_from_disk_learns_from_every_row(study, large, monkeypatch, kind):
    monkeypatch.setattr(projected, "MEMORY_BYTES", 0)
    monkeypatch.setattr(projected, "_VALUES_IN_BLOCK", 5000)
    monkeypatch.setattr(design, "_MAX_COPIED_VALUES", 1000)
    monkeypatch.setattr("curation_pipeline.reward.fitting.linear._MAX_SOLVED_VALUES_IF_LARGE", 0)
    own = study.learner(study.rows(5000, kind))
    task, entries = own.task, own.task.offsets[own.task.train]
    outputs = own.fit(task.train, Regularisation(l2=2)).predict(own.design, task.train)[:, 0, 0]
    features, weights = own.design.rows(task.item)[:, 0, :-1].numpy(), task.questions.discounts(task.train)
    if kind == "pair":
        gaps, found = features[entries] - features[entries + 1], outputs[entries] - outputs[entries + 1]
        reference = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8)
        expected = reference.fit(gaps, task.target[entries, 0], weights).decision_function(gaps)
    else:
        found = outputs[entries]
        expected = Ridge(1).fit(features[entries], task.target[entries, 0], weights).predict(features[entries])
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_the_model_card_states_what_was_sampled(study, monkeypatch):
    monkeypatch.setattr("curation_pipeline.reward.fitting.regularisation_search._MAX_TUNING_VALUES", 30_000)
    monkeypatch.setattr(design, "_MAX_SAMPLED_IMAGES", 500)
    own = study.learner(study.rows(3000))
    trained = train_head(own, own.task.train, RowWeighting(TrainSettings()), torch.device("cpu"))
    heads = {own.task.name: trained.summary | {"data": "all"}}
    card = model_card(Checkpoint(study.embeddings.info, [trained.head], lineage={"heads": heads}), [])
    tuned_on = trained.summary["sampling"]["regularisation_rows"]
    assert 0 < tuned_on < trained.summary["rows"] == len(own.task.train)
    for words in (f"every one of its {len(own.task.train):,}", f"sample of {tuned_on:,} of them", "sample of 500 of"):
        assert words in card


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
def test_restored_fits_give_the_same_bits_and_nothing_is_fitted_twice(study, tmp_path, starts, request, is_large):
    if is_large:
        request.getfixturevalue("large")
    rows = study.rows(1500)
    first, second = study.learner(rows), study.learner(rows)

    def results(own):
        arms = arms_of(own, most=600)
        return [own.held_out_outputs, *(arms.held_out_outputs(arm, split)[0] for arm in ARMS for split in (CV, "val"))]

    expected = results(first)
    restore_fits([second], saved(tmp_path / "fits", first))
    starts.clear()
    np.testing.assert_array_equal(results(second), expected)
    assert not starts
    assert encode_fits([second]) == encode_fits([])


def test_equal_fits_give_equal_bytes_and_other_files_are_not_used(study, tmp_path):
    rows = study.rows(500)
    first, again = study.learner(rows), study.learner(rows)
    others = [study.learner(rows[1:]), study.learner(rows, seed=1)]
    for own in (first, *others):
        own.out_of_fold()
    files = [saved(tmp_path / str(number), own) for number, own in enumerate(others)]
    (tmp_path / "cut").write_bytes(encode_fits([first])[:-10])
    restore_fits([again], files[0], tmp_path / "cut", tmp_path / "missing")
    warm_start([again], files[0])
    again.out_of_fold()
    assert encode_fits([again]) == encode_fits([first])
    restore_fits([seeded := study.learner(rows)], files[1])
    np.testing.assert_array_equal(seeded.held_out_outputs, first.held_out_outputs)


@pytest.mark.parametrize("one_pool", [False, True], ids=["in groups", "one pool"])
def test_a_warm_start_keeps_the_choices_until_small_changes_add_up(study, tmp_path, large, starts, one_pool):
    rows, kept, earlier = study.rows(4200, one_pool=one_pool), [], None
    for count in (4000, 4040, 4080, 4200):
        own = study.learner(rows[:count])
        warm_start([own], tmp_path / "fits")
        starts.clear()
        outputs = own.held_out_outputs
        if earlier:
            kept.append(own.design.digest == earlier.design.digest)
            assert kept[-1] == (len(starts) == len(own.folds.numbers) and all(starts))
        np.testing.assert_allclose(outputs, study.learner(rows[:count]).held_out_outputs, atol=0.15)
        saved(tmp_path / "fits", earlier := own)
    assert kept == [True, True, False]


@pytest.mark.parametrize("change", [{"split": "val"}, {"group": "another"}, {"group": "yet another"}])
def test_no_head_starts_from_one_that_saw_a_row_now_held_out_from_it(study, tmp_path, large, starts, change):
    rows = study.rows(4000)
    (first := study.learner(rows)).out_of_fold()
    own = study.learner([row | change if row["group"] in ("1", "2", "3", "4", "5") else row for row in rows])
    warm_start([own], saved(tmp_path / "fits", first))
    starts.clear()
    own.out_of_fold()
    assert own.design.digest == first.design.digest
    assert starts == [None, None]


def test_the_arms_keep_their_sample_and_selections_unless_its_flags_or_labels_change(
    study, tmp_path, large, monkeypatch
):
    rows, selections, select = study.rows(3020), [], arms_module.select_subset
    monkeypatch.setattr(arms_module, "select_subset", lambda *given: selections.append(given) or select(*given))
    (first := arms_of(study.learner(rows[:3000]), most=500)).held_out_outputs("subset", CV)
    saved(tmp_path / "fits", first.learner)
    turned = first.learner.task.table_rows[first.sampled_rows[0]]
    edited = [row | {"target": row["target"][::-1]} if number == turned else row for number, row in enumerate(rows)]
    for own_rows, flag_every, expected in ((rows, 20, 0), (rows, 7, 3), (edited, 20, 3)):
        selections.clear()
        warm_start([own := study.learner(own_rows)], tmp_path / "fits")
        (arms := arms_of(own, flag_every, most=500)).held_out_outputs("subset", CV)
        assert set(own.task.row_keys[arms.sampled_rows]) == set(first.learner.task.row_keys[first.sampled_rows])
        assert len(selections) == expected


def test_kept_features_are_not_projected_again_and_change_no_bit(study, tmp_path, large, monkeypatch):
    monkeypatch.setattr(design, "_MIN_VALUES_WORTH_KEEPING", 0)
    rows, scratch, projected_items, project = (
        study.rows(2030),
        tmp_path / "scratch",
        [],
        design.DesignMatrix._project_items,
    )
    monkeypatch.setattr(
        design.DesignMatrix,
        "_project_items",
        lambda self, items, m: projected_items.extend(items) or project(self, items, m),
    )
    (first := study.learner(rows[:2000], scratch=scratch)).out_of_fold()

    def features(folder):
        projected_items.clear()
        warm_start([own := study.learner(rows, scratch=folder)], saved(tmp_path / "fits", first))
        return own.design.rows(np.arange(len(own.task.items))).numpy(), len(projected_items)

    expected, items = features(None)
    for count in (items - len(first.task.items), 0, items):
        found, projected_count = features(scratch)
        np.testing.assert_array_equal(found, expected)
        assert projected_count == count
        (file,) = scratch.iterdir()
        if not count:
            file.write_bytes(file.read_bytes()[:-1])
    np.testing.assert_array_equal(features(file)[0], expected)  # a folder that cannot be made
