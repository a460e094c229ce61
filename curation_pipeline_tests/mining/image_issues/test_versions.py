"""Versions of one picture are one group: in the splits, the folds and the figures."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from curation_pipeline.cli.compare.origins import GeneratedImage, named_by_picture
from curation_pipeline.core.config.inputs import SplitSettings
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.arrays import CodedLists
from curation_pipeline.feedback.splits.assignment import hashed_split
from curation_pipeline.feedback.versions import labelled_versions, picture_numbers, with_versions_joined
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline_tests.support.pictures import VERSIONS, drawing
from curation_pipeline_tests.support.projects import QUICK_EVALUATION, Sandbox, learner_of, write_rows


def image_id(number):
    return f"{number:064x}"


def joined(rows, clusters):
    """Takes (images, prompt) for each judgement and each image's cluster. Gives each judgement's group and split."""
    lists = pa.array([[image_id(number) for number in images] for images, _ in rows])
    groups = [prompt or image_id(min(images)) for images, prompt in rows]
    splits = [hashed_split(group, SplitSettings()) for group in groups]
    table = pa.table(
        {"status": ["ok"] * len(rows), "group": groups, "split": splits, "split_is_hashed": [True] * len(rows)}
    )
    images = CodedLists.of(lists)
    ids = pack_ids(map(image_id, range(len(clusters))))
    versions, _ = labelled_versions(table, images, lambda: (ids, np.array(clusters)))
    return with_versions_joined(table, images, versions, SplitSettings()).select(["group", "split"]).to_pylist()


def test_prompts_that_hold_versions_of_one_picture_join_and_an_uncaptioned_copy_joins_them():
    rows = [([0], None), ([1], "b"), ([2], "a"), ([3], "b"), *(([n], f"other {n}") for n in range(4, 30))]
    found = joined(rows, [0, 0, 0, *range(3, 30)])
    assert found[:4] == [{"group": "a", "split": hashed_split("a", SplitSettings())}] * 4
    assert [row["group"] for row in found[4:]] == [f"other {n}" for n in range(4, 30)]


def test_an_unlabelled_version_moves_no_split():
    rows = [([n], None) for n in range(1, 20)]
    assert joined(rows, [1, *range(1, 20)]) == joined(rows, list(range(20)))


def test_neither_a_pool_of_votes_nor_edits_crossed_with_pictures_become_one_group():
    clusters = [number // 4 for number in range(40)]
    votes = [([first, second], None) for first in range(40) for second in range(first + 1, 40)]
    assert len({row["group"] for row in joined(votes, clusters)}) == 10
    edits = [([number], f"edit {number % 4}") for number in range(40)]
    assert [row["group"] for row in joined(edits, clusters)] == [prompt for _, prompt in edits]


def pictures_by_clusters(clusters):
    ids = list(map(image_id, range(len(clusters))))
    return picture_numbers(pack_ids(ids), pa.table({"image_id": ids, "cluster": pa.array(clusters, pa.int64())}))


def test_generators_meet_on_pictures_and_on_file_names():
    names = ["cat", "cat", "cat copy", "dog", None, None]
    made = [GeneratedImage("a", image_id(number), None, name) for number, name in enumerate(names)]
    units = [image.name for image in named_by_picture(made, pictures_by_clusters([7, None, 7, None, None, None]))]
    assert [units.index(unit) for unit in units] == [0, 0, 0, 3, 4, 5]


def scenes_in_versions(root, encoder, scenes, **columns):
    """Each scene has a rating of its own, at random, so only a leak can make a figure good."""
    box, rng, rows = Sandbox(root, encoder), np.random.default_rng(0), []
    for scene in range(scenes):
        worth = rng.uniform(1, 5)
        for change, make in VERSIONS.items():
            make(drawing(scene), rng).save(box.photos / f"{scene}_{change}.png")
            row = {"image": f"{scene}_{change}.png", "rating": round(worth + rng.normal(0, 0.1), 2)}
            rows.append(row | {name: value(scene, change) for name, value in columns.items()})
    write_rows(root / "ratings.csv", rows)
    return box.set(feedback=[{"kind": "rating", "path": "ratings.csv"}], evaluation={"compare": False, "bootstrap": 50})


def checkpoint_figures(box):
    return {
        row["split"]: row for row in box.rows("evaluation") if (row["arm"], row["metric"]) == ("checkpoint", "srcc")
    }


@pytest.mark.slow
def test_with_no_group_column_scenes_are_the_groups_and_nothing_is_thrown_away(tmp_path, resnet):
    box = scenes_in_versions(tmp_path, resnet, 12)
    project = box.run("image_issues")
    judgements = box.rows("judgements")
    scene_of = {row["image_id"]: row["path"].partition("_")[0] for row in box.rows("raw_images")}
    assert {row["status"] for row in judgements} == {"ok"}
    assert len({(scene_of[row["image_ids"][0]], row["group"], row["split"]) for row in judgements}) == 12
    assert len({(scene_of[row["image_id"]], row["cluster"]) for row in box.rows("image_issues")}) == 12
    figure = checkpoint_figures(box)["cv"]
    assert (figure["groups"], figure["n"], figure["leaked"]) == (12, 72, 0)
    assert figure["low"] < 0
    # Novelty's percentiles are those of new scenes, so the held-out ones are not all beyond them.
    trained = {row["image_ids"][0] for row in judgements if row["split"] == "train"}
    assert np.median([row["novelty"] for row in box.rows("image_scores") if row["image_id"] not in trained]) < 99
    assert Checkpoint.load(project.checkpoint()).lineage["heads"]["reward/score"]["rows"] == len(trained)


@pytest.mark.slow
def test_a_stated_split_that_divides_every_scene_gives_no_test_figure_and_folds_go_by_scene(tmp_path, resnet):
    box = scenes_in_versions(tmp_path, resnet, 8, split=lambda _, change: "test" if change == "burst" else "train")
    box.run("evaluation")
    figures = checkpoint_figures(box)
    assert (list(figures), figures["cv"]["groups"]) == (["cv"], 8)
    assert "There is no 'test' figure" in box.project.metadata("evaluation")["note"]


@pytest.mark.slow
def test_frames_of_a_fixed_camera_are_split_by_image(tmp_path, resnet):
    box = scenes_in_versions(tmp_path, resnet, 1)
    assert len(set(learner_of(box).task.picture)) == len(VERSIONS)
    assert box.project.metadata("judgements")["mostly_one_picture"]


@pytest.mark.slow
def test_a_checkpoint_that_stays_in_use_is_not_tested_on_what_it_trained_on(rated):
    rated.set(evaluation=QUICK_EVALUATION).run("evaluation")
    rated.cli("pin")
    # Scene 0 moves to the test split, and a smaller copy of a training image takes the place of a test image.
    Image.open(rated.photos / "s1_1.png").resize((40, 40)).save(rated.photos / "s4_1.png")
    moved = {f"s0_{number}.png" for number in range(4)}
    rated.edit(
        "rating.csv",
        lambda rows: [
            row | {"split": "test"} if row["image"] in moved else row for row in rows if row["image"] != "s1_1.png"
        ],
    )
    rated.run("evaluation")
    figure = checkpoint_figures(rated)["test"]
    assert (figure["leaked"], figure["n"]) == (5, 11)
