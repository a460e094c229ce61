"""The routes that ask a rater about images."""

from functools import lru_cache
from itertools import compress

import numpy as np

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.grid import matching_files
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.next_question import next_question
from curation_pipeline.app.question_pool import QuestionPool
from curation_pipeline.app.requests.questions import LabellingSetup, ProgressRequest, QuestionRequest
from curation_pipeline.app.requests.selection import SelectionQuery
from curation_pipeline.app.selection.files import select_files
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.feedback.picks import picks_stamp


class QuestionRoutes(RouteGroup):
    """Chooses the next question."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns whether the words for what the user likes play a part in this aspect, and so are to be asked for."""
        return {"uses_words": snapshot.uses_words}

    def question(self, request: QuestionRequest) -> Json:
        """Returns the next question's images and prompt. Scores are left out, so that they cannot sway the rater."""
        pool = self._pool(request)
        results = pool.snapshot.results
        files = results.first_file_of_image[next_question(pool, request, self._rng)]
        return {"images": results.files["image_id"].take(files).to_pylist(), "prompt": results.shared_prompt(files)}

    def question_progress(self, request: ProgressRequest) -> Json:
        """Returns the `total` number of images to ask about, and how many are `left` without the rater's answer.

        Of the request's images it lists those that are `gone` from the project, and those that are there but
        `unwanted`, since they would not be asked about any more.
        """
        pool = self._pool(request)
        images = pool.snapshot.results.images_with(request.images)
        is_present = images >= 0
        present_ids = compress(request.images, is_present)
        return {
            "total": int(pool.is_in_scope.sum()),
            "left": int(pool.is_unanswered.sum()),
            "gone": list(compress(request.images, ~is_present)),
            "unwanted": list(compress(present_ids, ~pool.is_askable[images[is_present]])),
        }

    def _pool(self, setup: LabellingSetup) -> QuestionPool:
        workspace = self._workspace
        snapshot = workspace.aspect_snapshot(setup.aspect)
        answers = workspace.answers.read(AnswerFile(setup.aspect, setup.way)).answers
        narrowed_to = None
        if setup.among is not None:
            narrowed_to = snapshot.results.present_images(setup.among)
        elif setup.within:
            query = setup.within.model_copy(update={"aspect": setup.aspect})
            narrowed_to = _shown_images(snapshot, workspace.models, query, picks_stamp(workspace.config))
        return QuestionPool(snapshot, setup, answers, narrowed_to)


@lru_cache(1)
def _shown_images(snapshot: AspectSnapshot, models: CpuModels, query: SelectionQuery, picks: str) -> np.ndarray:
    """Returns the images that the grid shows for a query. `picks` only tells the cache when those change."""
    files = matching_files(snapshot, models, query)
    if query.show != "all":
        files = select_files(snapshot, files, query.selection).shown(files, query.show)
    return snapshot.results.image_of_file[files]
