"""The routes that save, change and take back what raters have said."""

from curation_pipeline.app.answers import SETTINGS_FILE
from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.read_only import why_answers_cannot_be_saved
from curation_pipeline.app.requests.answers import AnswerReference, NewAnswer, NewSettings
from curation_pipeline.app.review import take_back_answer
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import ANSWERS_FORMAT, AnswerFile
from curation_pipeline.errors import Rejected


class AnswerRoutes(RouteGroup):
    """Writes to the folder of answers."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns the aspects, and this one's settings and number of answers by way of labelling."""
        workspace = self._workspace
        files = [file for file in workspace.answers.files() if file.aspect == snapshot.aspect]
        return {
            "aspects": workspace.aspects(),
            "answers": {file.way: len(workspace.answers.read(file).answers) for file in files},
            "settings": workspace.settings(snapshot.aspect) | {"classes": self._classes(snapshot)},
            "cannot_save": why_answers_cannot_be_saved(workspace.config),
        }

    def problems(self, snapshot: AspectSnapshot) -> list[str]:
        """Returns the first unusable line of each file of answers."""
        folder = self._workspace.answers
        return [problem for file in folder.files() for problem in folder.read(file).problems[:1]]

    def answer(self, request: NewAnswer) -> Json:
        """Saves an answer, and returns once it is on disk. The app's model is then fitted again in the background."""
        workspace = self._workspace
        results = workspace.results
        files = [results.first_file_with(image_id) for image_id in request.images]
        if len(set(files)) < len(files):
            raise Rejected("An image cannot be compared with itself.")
        if request.way == "classes" and request.answer not in self._classes(workspace.aspect_snapshot(request.aspect)):
            raise Rejected(f"'{request.answer}' is not one of the classes. Add it first.")
        workspace.answers.add(
            AnswerFile(request.aspect, request.way),
            request.id,
            request.rater,
            request.images,
            request.answer,
            paths=results.files["path"].take(files).to_pylist(),
            prompt=results.shared_prompt(files),
        )
        workspace.refit_soon()
        return {}

    def undo(self, request: AnswerReference) -> Json:
        """Takes back an answer, together with any review decision about it."""
        file = AnswerFile(request.aspect, request.way)
        take_back_answer(self._workspace.results, self._workspace.answers, file, request.id)
        self._workspace.refit_soon()
        return {}

    def settings(self, request: NewSettings) -> Json:
        """Saves an aspect's classes, or the words for what the user likes and dislikes."""
        changes = request.model_dump(exclude={"aspect"}, exclude_none=True)
        with self._workspace.answers.editing_document(SETTINGS_FILE, ANSWERS_FORMAT) as document:
            settings_by_aspect = document.setdefault("aspects", {})
            settings_by_aspect.setdefault(request.aspect, {}).update(changes)
        self._workspace.refit_soon()
        return {}

    def _classes(self, snapshot: AspectSnapshot) -> list[str]:
        """Returns the aspect's classes. Those that were typed in come first, so that each keeps its number key."""
        answers = self._workspace.answers.read(AnswerFile(snapshot.aspect, "classes")).answers
        in_answers = {answer.label.text for answer in answers}
        in_label_files = snapshot.results.classes_in_label_files.get(snapshot.aspect, set())
        typed_in = self._workspace.settings(snapshot.aspect)["classes"]
        return list(dict.fromkeys([*typed_in, *sorted(in_answers | in_label_files)]))
