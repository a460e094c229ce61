"""Which aspects the app offers to label."""

import json

import pytest

from curation_pipeline.app.results import PipelineResults
from curation_pipeline.assets.graph import run_stages, store_for
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.label_next.table import task_to_ask_about
from curation_pipeline.reward.project_learners import build_learners
from curation_pipeline_tests.feedback.formats.label_studio.test_format import ENTRY, result, task
from curation_pipeline_tests.support.projects import Sandbox

INPUTS = ["raw_images", "judgements", "image_embeddings", "prompt_embeddings"]


@pytest.mark.slow
def test_label_studio_controls_are_aspects_to_label_too(tmp_path, resnet):
    box = Sandbox(tmp_path, resnet).with_images(3)
    tasks = [
        task({"image": name}, result("good", number=rating), result("sharp", number=-rating))
        for scene in box.scenes
        for name, rating in scene.items()
    ]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    config = load_config(box.set(feedback=[ENTRY], label_next={"aspect": "sharp"}).file)
    outputs = run_stages(config, INPUTS)
    assert PipelineResults(config, outputs).heads == [("good", "score"), ("sharp", "score")]
    embedded = (store_for(config, name).load(name, StoredEmbeddings) for name in INPUTS[2:])
    learners = build_learners(config, store_for(config, "judgements").load("judgements", Judgements), *embedded, None)
    assert task_to_ask_about(learners, config).aspect == "sharp"
