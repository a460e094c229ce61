import pytest

from curation_pipeline.errors import ConfigError
from curation_pipeline.stages.promotion import promotion_verdict
from curation_pipeline.store.workdir import WorkFolder


def spoil(box):
    box.edit(
        "rating.csv",
        lambda rows: [row | {"rating": 6 - float(row["rating"])} if row["split"] == "train" else row for row in rows],
    )


def nudge(box):
    box.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.05}, *rows[1:]])


def version(box):
    return box.run("image_scores").checkpoint().name


def test_a_clearly_worse_candidate_is_kept_but_not_used(rated):
    first, scores = version(rated), rated.rows("image_scores")
    spoil(rated)
    project = rated.materialize()
    level, message = promotion_verdict(WorkFolder(project.config.work_path).require("reward_checkpoint"))
    assert (level, project.checkpoint().name, rated.rows("image_scores")) == ("warn", first, scores)
    assert "clearly worse on validation: quality srcc" in message
    assert (version(rated), rated.computed("reward_checkpoint")) == (first, 0)
    candidate = project.metadata("reward_checkpoint")["candidate"]
    assert [line.split(None, 2)[2][:12] for line in rated.cli("history").stdout.splitlines()] == [
        "in use. Ther",
        "not promoted",
    ]
    rated.cli("pin", candidate[:6])
    assert rated.project.checkpoint().name == version(rated) == candidate


@pytest.mark.parametrize(
    "change",
    [{"train": {"l2": 3}}, {"seed": 1}, {"feedback": [{"kind": "rating", "path": "rating.csv", "aspect": "other"}]}],
)
def test_with_other_settings_or_aspects_it_is_always_promoted(rated, change):
    first = version(rated.with_images(25).with_feedback("rating"))
    spoil(rated)
    assert version(rated.set(**change)) != first


def test_without_validation_data_it_is_always_promoted(rated):
    first = version(rated.edit("rating.csv", lambda rows: [row for row in rows if row["split"] != "val"]))
    spoil(rated)
    assert version(rated) != first


def test_rollback_holds_until_a_new_candidate_and_a_pin_until_it_is_lifted(rated):
    first = version(rated)
    with pytest.raises(ConfigError, match="no earlier checkpoint"):
        rated.cli("rollback")
    nudge(rated)
    second = version(rated)
    rated.cli("rollback")
    assert rated.project.checkpoint().name == version(rated) == first != second
    rated.cli("pin")
    nudge(rated)
    assert version(rated) == first
    rated.cli("unpin")
    assert version(rated) not in (first, second)
