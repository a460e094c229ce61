"""A small project in which a simulated rater answers, and what the app's grid shows of it."""

import threading

import numpy as np

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.app.feature_loading import FeatureLoader
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.refitting import AspectFitter
from curation_pipeline.app.results import PipelineResults, latest_outputs
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline_tests.support.projects import QUICK_EVALUATION, Sandbox
from curation_pipeline_tests.support.routes import Routes


def embedded_project(root, encoder, *, prompts=False):
    """Returns a project of 48 embedded images with no feedback."""
    box = Sandbox(root, encoder).with_images(12).set(evaluation=QUICK_EVALUATION)
    if not prompts:
        for caption in box.photos.glob("*.txt"):
            caption.unlink()
    box.run("image_embeddings")
    return box


class Rater:
    """Answers by each image's true worth, through the app's routes. Images are named by their position."""

    def __init__(self, box, name="ann", aspect="reward"):
        self.routes = Routes(box, aspect, name)
        truth = {name: worth for scene in box.scenes for name, worth in scene.items()}
        self.names = list(truth)
        self.worth = np.array(list(truth.values()))
        self.ids = [file_digest(next(box.photos.rglob(name))) for name in truth]

    def stars(self, images, stars=None):
        for image in images:
            self.routes.answer("stars", [self.ids[image]], stars or round(self.worth[image]))

    def likes(self, images):
        for image in images:
            self.routes.answer("likes", [self.ids[image]], int(self.worth[image] > 3))

    def classes(self, images):
        tones = ["dark", "grey", "light"]
        self.routes.ask("settings", classes=tones)
        for image in images:
            self.routes.answer("classes", [self.ids[image]], tones[int(0.75 * (self.worth[image] - 1))])

    def pairs(self, images):
        """Compares each image with the next."""
        for image in images:
            winner = "ab"[int(self.worth[image] < self.worth[image + 1])]
            self.routes.answer("pairs", self.ids[image : image + 2], winner)

    def choices(self, images):
        """Picks the best of each image and the next two."""
        for image in images:
            self.routes.answer("choices", self.ids[image : image + 3], int(self.worth[image : image + 3].argmax()))


def snapshot_of(box, aspect="reward"):
    """Returns what an app that has just opened the project knows of the aspect."""
    config = box.project.config
    results = PipelineResults(config, latest_outputs(config))
    models = CpuModels(config)
    loader = FeatureLoader(AnswerFolder(results.config.answers_path))
    run = RunSnapshot(results, loader.features_for(results, models, None, is_running=False))
    fitter = AspectFitter(AnswerFolder(config.answers_path), threading.Event())
    fitter.snapshots[aspect] = AspectSnapshot(run, aspect)
    fitter.refit_changed(run, models)
    return fitter.snapshots[aspect]


def grid_column(snapshot, name="score"):
    """Returns one of the grid's columns, by each file's path."""
    return dict(zip(snapshot.results.files["path"].to_pylist(), snapshot.column(name).to_pylist(), strict=True))


def stored_column(box, name="score", aspect="reward"):
    """Runs the pipeline as far as `image_scores`, and returns one of that table's columns, by each file's path."""
    rows = box.run("image_scores").table("image_scores").to_pylist()
    return {row["path"]: row[name] for row in rows if row["aspect"] == aspect}
