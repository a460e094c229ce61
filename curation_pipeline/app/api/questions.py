"""The routes that ask a rater about images."""

from itertools import compress

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.api.grid import files_for
from curation_pipeline.app.next_question import next_question
from curation_pipeline.app.question_pool import QuestionPool
from curation_pipeline.app.requests.questions import LabellingSetup, ProgressRequest, QuestionRequest


class QuestionRoutes(RouteGroup):
    """Chooses the next question."""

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
        if setup.within:
            snapshot, files = files_for(workspace, setup.within.model_copy(update={"aspect": setup.aspect}))
        else:
            snapshot = workspace.aspect_snapshot(setup.aspect)
            files = None
        answers = workspace.answers.read(workspace.answers.locate(setup.aspect, setup.way)).answers
        return QuestionPool(snapshot, setup, answers, files)
