"""Which new images and pairs the table `label_next` asks for."""

from types import SimpleNamespace

import pytest

from curation_pipeline.assets.graph import store_for
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.feedback.prompts import files_and_prompts
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.mining.label_next.chooser import QuestionChooser
from curation_pipeline.mining.label_next.table import label_next_table
from curation_pipeline_tests.support.projects import learner_of

pytestmark = pytest.mark.slow


def questions(box, **settings):
    """Returns the table's rows under these settings of `label_next`, with no checkpoint and no open question."""
    config = load_config(box.file, {"label_next": settings})
    review_queue = SimpleNamespace(table_or_empty=lambda name, schema: schema.empty_table())
    learner = learner_of(box)

    def load(asset, as_type):
        return store_for(config, asset).load(asset, as_type)

    judgements = load("judgements", Judgements)
    files = files_and_prompts(load("raw_images", RawImages), judgements)
    chooser = QuestionChooser(learner.embeddings, learner.task, checkpoint=None, prompts=False)
    tables = label_next_table(chooser, learner.task.aspect, files, judgements, review_queue, config)
    return tables.table.to_pylist()


def scene_of(path):
    return path.partition("_")[0]


def test_new_images_are_distinct_and_unlabelled(mixed):
    paths = [path for row in mixed.rows("label_next") for path in row["paths"]]
    assert len(set(paths)) == 5
    assert not set(paths) & {name for scene in mixed.scenes for name in scene}


def test_new_pairs_are_distinct_and_share_a_prompt(embedded):
    box = embedded(15).with_feedback("pair").with_images(0, unlabelled=2)
    pairs = [row["paths"] for row in questions(box, budget=50)]
    assert len({frozenset(pair) for pair in pairs}) == 12
    assert {(scene_of(a), scene_of(b)) for a, b in pairs} == {("s15", "s15"), ("s16", "s16")}


def test_pairs_cross_prompts_when_asked_or_when_no_prompt_is_shared(embedded):
    box = embedded(15).with_feedback("pair")

    def scene_counts_and_prompts(**settings):
        rows = questions(box, budget=10, **settings)
        return [(len(set(map(scene_of, row["paths"]))), row["prompt"]) for row in rows]

    assert scene_counts_and_prompts() == []
    assert scene_counts_and_prompts(pairs="any") == [(2, None)] * 10
    for caption in box.photos.glob("*.txt"):
        caption.write_text(caption.name)
    assert scene_counts_and_prompts() == [(2, None)] * 10
