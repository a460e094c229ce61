"""Carrying fits to later assets and later runs."""

import numpy as np
import pytest

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.config.training import EvaluationSettings, TrainSettings
from curation_pipeline.mining import arms as arms_module
from curation_pipeline.mining.arms import ARMS, Arms
from curation_pipeline.mining.review.suspicion import review_labels
from curation_pipeline.mining.strategies.selection import Pool
from curation_pipeline.reward.figures.evaluation_set import CV
from curation_pipeline.reward.fitting import design_matrix as design
from curation_pipeline.reward.fitting.fit_files import encode_fits, restore_fits, warm_start
from curation_pipeline.reward.fitting.linear import LinearProblem
from curation_pipeline.reward.fitting.weighting import RowWeighting


@pytest.fixture
def starts(monkeypatch):
    """The start of every fit that is made."""
    seen, fit = [], LinearProblem.fit

    def spy(self, regularisation, start=None, **options):
        seen.append(start)
        return fit(self, regularisation, start, **options)

    monkeypatch.setattr(LinearProblem, "fit", spy)
    return seen


def saved(file, learner):
    file.write_bytes(encode_fits([learner]))
    return file


def arms_of(learner, flag_every=20, most=20_000):
    """Flags and the subset follow from each judgement's learner key, so that added rows leave the others' alone."""
    task = learner.task
    rows = task.train[np.argsort(task.table_rows[task.train])]
    draw, nothing = task.row_keys[rows], np.zeros(len(rows))
    pool = Pool(task.table_rows[rows], nothing, nothing, draw % flag_every == 0, nothing.astype(int) - 1, [learner])
    select, settings = SelectSettings(strategy="learnable"), EvaluationSettings(random_seeds=1, max_rows=most)
    subset = pool.table_rows[: len(pool) // 20]

    def review(inner):
        return review_labels(inner, np.full(len(task.source), -1))

    return Arms(learner, pool, subset, select, settings, RowWeighting(TrainSettings()), review)


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
def test_restored_fits_give_the_same_bits_and_nothing_is_fitted_twice(generated, tmp_path, starts, request, is_large):
    if is_large:
        request.getfixturevalue("large")
    rows = generated.rows(1500)
    first, second = generated.learner(rows), generated.learner(rows)

    def results(learner):
        arms = arms_of(learner, most=600)
        return [
            learner.held_out_outputs,
            *(arms.held_out_outputs(arm, split)[0] for arm in ARMS for split in (CV, "val")),
        ]

    expected = results(first)
    restore_fits([second], saved(tmp_path / "fits", first))
    starts.clear()
    np.testing.assert_array_equal(results(second), expected)
    assert not starts
    assert encode_fits([second]) == encode_fits([])


@pytest.mark.slow
def test_equal_fits_give_equal_bytes_and_other_files_are_not_used(generated, tmp_path):
    rows = generated.rows(500)
    first, again = generated.learner(rows), generated.learner(rows)
    others = [generated.learner(rows[1:]), generated.learner(rows, seed=1)]
    for learner in (first, *others):
        learner.out_of_fold()
    files = [saved(tmp_path / str(number), learner) for number, learner in enumerate(others)]
    (tmp_path / "cut").write_bytes(encode_fits([first])[:-10])
    restore_fits([again], files[0], tmp_path / "cut", tmp_path / "missing")
    warm_start([again], files[0])
    again.out_of_fold()
    assert encode_fits([again]) == encode_fits([first])
    restore_fits([seeded := generated.learner(rows)], files[1])
    np.testing.assert_array_equal(seeded.held_out_outputs, first.held_out_outputs)


@pytest.mark.slow
@pytest.mark.parametrize("one_pool", [False, True], ids=["in groups", "one pool"])
def test_a_warm_start_keeps_the_choices_until_small_changes_add_up(generated, tmp_path, large, starts, one_pool):
    rows, kept, earlier = generated.rows(4200, one_pool=one_pool), [], None
    for count in (4000, 4040, 4080, 4200):
        learner = generated.learner(rows[:count])
        warm_start([learner], tmp_path / "fits")
        starts.clear()
        outputs = learner.held_out_outputs
        if earlier:
            kept.append(learner.design.digest == earlier.design.digest)
            assert kept[-1] == (len(starts) == len(learner.folds.numbers) and all(starts))
        np.testing.assert_allclose(outputs, generated.learner(rows[:count]).held_out_outputs, atol=0.15)
        saved(tmp_path / "fits", earlier := learner)
    assert kept == [True, True, False]


@pytest.mark.parametrize("change", [{"split": "val"}, {"group": "another"}, {"group": "yet another"}])
def test_no_head_starts_from_one_that_saw_a_row_now_held_out_from_it(generated, tmp_path, large, starts, change):
    rows = generated.rows(4000)
    (first := generated.learner(rows)).out_of_fold()
    learner = generated.learner([row | change if row["group"] in ("1", "2", "3", "4", "5") else row for row in rows])
    warm_start([learner], saved(tmp_path / "fits", first))
    starts.clear()
    learner.out_of_fold()
    assert learner.design.digest == first.design.digest
    assert starts == [None, None]


@pytest.mark.slow
def test_the_arms_keep_their_sample_and_selections_unless_its_flags_or_labels_change(
    generated, tmp_path, large, monkeypatch
):
    rows, selections, select = generated.rows(3020), [], arms_module.select_subset
    monkeypatch.setattr(arms_module, "select_subset", lambda *given: selections.append(given) or select(*given))
    (first := arms_of(generated.learner(rows[:3000]), most=500)).held_out_outputs("subset", CV)
    saved(tmp_path / "fits", first.learner)
    turned = first.learner.task.table_rows[first.sampled_rows[0]]
    edited = [row | {"target": row["target"][::-1]} if number == turned else row for number, row in enumerate(rows)]
    for later_rows, flag_every, expected in ((rows, 20, 0), (rows, 7, 3), (edited, 20, 3)):
        selections.clear()
        warm_start([learner := generated.learner(later_rows)], tmp_path / "fits")
        (arms := arms_of(learner, flag_every, most=500)).held_out_outputs("subset", CV)
        assert set(learner.task.row_keys[arms.sampled_rows]) == set(first.learner.task.row_keys[first.sampled_rows])
        assert len(selections) == expected


def test_kept_features_are_not_projected_again_and_change_no_bit(generated, tmp_path, large, monkeypatch):
    monkeypatch.setattr(design, "_MIN_VALUES_WORTH_KEEPING", 0)
    rows, scratch, projected_items, project = (
        generated.rows(2030),
        tmp_path / "scratch",
        [],
        design.DesignMatrix._project_items,
    )
    monkeypatch.setattr(
        design.DesignMatrix,
        "_project_items",
        lambda self, items, m: projected_items.extend(items) or project(self, items, m),
    )
    (first := generated.learner(rows[:2000], scratch=scratch)).out_of_fold()

    def features(folder):
        projected_items.clear()
        warm_start([learner := generated.learner(rows, scratch=folder)], saved(tmp_path / "fits", first))
        return learner.design.rows(np.arange(len(learner.task.items))).numpy(), len(projected_items)

    expected, items = features(None)
    for count in (items - len(first.task.items), 0, items):
        found, projected_count = features(scratch)
        np.testing.assert_array_equal(found, expected)
        assert projected_count == count
        (file,) = scratch.iterdir()
        if not count:
            file.write_bytes(file.read_bytes()[:-1])
    np.testing.assert_array_equal(features(file)[0], expected)  # a folder that cannot be made
