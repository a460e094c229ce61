"""The routes that ask a rater about images."""

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.next_question import next_question
from curation_pipeline.app.requests.questions import QuestionRequest
from curation_pipeline.core.config.answers import AnswerFile


class QuestionRoutes(RouteGroup):
    """Chooses the next question."""

    def question(self, request: QuestionRequest) -> Json:
        """Returns the next question's images and prompt. Scores are left out, so that they cannot sway the rater."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        results = snapshot.results
        answers = self._workspace.answers.read(AnswerFile(request.aspect, request.way)).answers
        images = next_question(snapshot, request, answers, self._rng)
        files = results.first_file_of_image[images]
        return {"images": results.files["image_id"].take(files).to_pylist(), "prompt": results.shared_prompt(files)}
