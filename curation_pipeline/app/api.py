"""What the page can ask. Each public method of `Api` is the route `POST api/<name>`, which takes and gives JSON.

An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs, choices or classes. The
*grid* shows the project's files as tiles, and a *cut* divides them in two at a score. A *snapshot* is all that is known
of one aspect at one moment. A label is *flagged* if the last run found that it is probably a mistake.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from curation_pipeline.app.answers import SETTINGS_FILE, AnswerFileContents
from curation_pipeline.app.cut import describe_cut, export_files
from curation_pipeline.app.grid import describe_column, matching_files, tiles_of
from curation_pipeline.app.image_details import image_details
from curation_pipeline.app.next_question import next_question
from curation_pipeline.app.read_only import why_answers_cannot_be_saved, why_cannot_export
from curation_pipeline.app.requests import (
    AnswerReference,
    AspectRequest,
    ColumnRequest,
    CurveRequest,
    CutRequest,
    ExportRequest,
    GridPageRequest,
    GridQuery,
    ImageRequest,
    NewAnswer,
    NewDecision,
    NewSettings,
    QuestionRequest,
)
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.review import decide, labels_to_review, take_back_answer
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.core.config.answers import ANSWERS_FORMAT, AnswerFile
from curation_pipeline.core.store.held_back import held_back_notice
from curation_pipeline.core.store.workdir import LATEST_FILE
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.decisions.saved import project_decision_files

Json = dict[str, Any]
ContentsByFile = Mapping[AnswerFile, AnswerFileContents]


class Api:
    """The page's routes on one open project. A method raises Rejected to refuse a request, with words for the user."""

    def __init__(self, workspace: Workspace, seed: int | None = None) -> None:
        """`seed` fixes the random part in the choice of questions."""
        self._workspace = workspace
        self._rng = np.random.default_rng(seed)

    def state(self, request: AspectRequest) -> Json:
        """Returns what the page shows around the pictures. The page asks for this once a second."""
        workspace = self._workspace
        snapshot = workspace.aspect_snapshot(request.aspect)
        results = snapshot.results
        contents_by_file = {file: workspace.answers.read(file) for file in workspace.answers.files()}
        answer_counts = {
            file.way: len(contents.answers)
            for file, contents in contents_by_file.items()
            if file.aspect == request.aspect
        }
        review_inputs = [results.outputs[name] for name in ("judgements", "review_queue") if name in results.outputs]
        return {
            "project": workspace.config.name or workspace.config.root.resolve().name,
            "file": str(workspace.config.file),
            "version": snapshot.version,  # the grid is loaded again when this changes
            "aspects": workspace.aspects(),
            "files": len(results.files),
            "rejected": results.unreadable_count,
            "all_listed": "raw_images" in results.outputs,
            "images": len(results.image_ids),  # identical files count once
            "embedded": int(snapshot.run.is_embedded.sum()),
            "reads_text": snapshot.run.features is not None and workspace.models.reads_text,
            "columns": list(snapshot.columns),
            "scored_by": snapshot.score_origin,
            "in_stars": snapshot.score_is_in_stars,
            "answers": answer_counts,
            "settings": workspace.settings(request.aspect) | {"classes": self._classes(snapshot)},
            "run": workspace.runs.status(),
            "cannot_save": why_answers_cannot_be_saved(workspace.config),
            "behind": _has_unread_answers(results, contents_by_file),
            "review_version": [output.version for output in review_inputs],
            "verdict": results.verdicts.get(request.aspect, ""),
            "has_report": "report" in results.outputs,
            "problems": self._problems(results, contents_by_file),
        }

    def run(self, request: AspectRequest) -> Json:
        """Starts a run of the whole pipeline, unless one that the app started is still going."""
        self._workspace.runs.start()
        return {}

    def images(self, request: GridPageRequest) -> Json:
        """Returns one page of the grid, and the `total` number of files that match its search and filters."""
        snapshot, files = self._matching_files(request)
        columns_in_use = [column_filter.column for column_filter in request.filters]
        if request.sort:
            columns_in_use.insert(0, request.sort)
        page = files[request.offset : request.offset + request.limit]
        return {"version": snapshot.version, "total": len(files), "tiles": tiles_of(snapshot, page, columns_in_use)}

    def column(self, request: ColumnRequest) -> Json:
        """Returns a column's kind and commonest values, for the form that adds a filter."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        return describe_column(snapshot.column(request.column))

    def image(self, request: ImageRequest) -> Json:
        """Returns all that is known of one image, for its large view."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        return image_details(snapshot, self._workspace.answers, request.image)

    def cut(self, request: CutRequest) -> Json:
        """Returns the histogram of the grid's scores, and the files on each side of a cut through them."""
        snapshot, files = self._matching_files(request)
        return describe_cut(snapshot, files, request.cut)

    def export(self, request: ExportRequest) -> Json:
        """Exports the grid's files, or those on one side of a cut, and returns where to and how many."""
        obstacle = why_cannot_export(self._workspace.config)
        if obstacle:
            raise Rejected(obstacle)
        snapshot, files = self._matching_files(request)
        destination = export_files(snapshot, files, request)
        return {"path": str(destination), "count": request.count}

    def question(self, request: QuestionRequest) -> Json:
        """Returns the next question's images and prompt. Scores are left out, so that they cannot sway the rater."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        results = snapshot.results
        answers = self._workspace.answers.read(AnswerFile(request.aspect, request.way)).answers
        images = next_question(snapshot, request, answers, self._rng)
        files = results.first_file_of_image[images]
        return {"images": results.files["image_id"].take(files).to_pylist(), "prompt": results.shared_prompt(files)}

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

    def curve(self, request: CurveRequest) -> Json:
        """Returns the learning curve of the app's model, or an empty object while there are too few answers."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        curve = snapshot.class_curve if request.way == "classes" else snapshot.score_curve
        return curve._asdict() if curve else {}

    def review(self, request: AspectRequest) -> Json:
        """Returns the labels that the last run flagged, in every aspect, and the decisions that have been made."""
        return labels_to_review(self._workspace.results, self._workspace.answers)

    def decide(self, request: NewDecision) -> Json:
        """Saves a decision about a flagged label, and returns the time at which it was saved."""
        saved_at = decide(self._workspace.results, self._workspace.answers, request)
        self._workspace.refit_soon()
        return {"saved": saved_at}

    def _matching_files(self, request: GridQuery) -> tuple[AspectSnapshot, np.ndarray]:
        """Returns what is known of the request's aspect, and the matching rows of `results.files`, in order."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        # The search is cached by its query, so the page's offset and the cut must not be part of that.
        query = GridQuery(**{name: getattr(request, name) for name in GridQuery.model_fields})
        return snapshot, matching_files(snapshot, self._workspace.models, query)

    def _classes(self, snapshot: AspectSnapshot) -> list[str]:
        """Returns the aspect's classes. Those that were typed in come first, so that each keeps its number key."""
        answers = self._workspace.answers.read(AnswerFile(snapshot.aspect, "classes")).answers
        in_answers = {answer.label.text for answer in answers}
        in_label_files = snapshot.results.classes_in_label_files.get(snapshot.aspect, set())
        typed_in = self._workspace.settings(snapshot.aspect)["classes"]
        return list(dict.fromkeys([*typed_in, *sorted(in_answers | in_label_files)]))

    def _problems(self, results: PipelineResults, contents_by_file: ContentsByFile) -> list[str]:
        """Returns messages to show above all else.

        They are the errors of the app's threads, the first unusable line of each file of answers, and a notice if a
        newer checkpoint was trained but not put in use.
        """
        problems = list(self._workspace.problems.values())
        problems += [contents.problems[0] for contents in contents_by_file.values() if contents.problems]
        checkpoint = results.outputs.get("reward_checkpoint")
        notice = held_back_notice(checkpoint.folder) if checkpoint else None
        if notice:
            problems.append(notice)
        return problems


def _has_unread_answers(results: PipelineResults, contents_by_file: ContentsByFile) -> bool:
    """Whether the answers or the review decisions have changed since the pipeline last read them."""
    if "judgements" not in results.outputs:
        return False
    records_by_file = results.outputs["judgements"].metadata.get("records_by_file", {})
    lines_then = sum(records_by_file.get(source, 0) for source in results.app_sources.to_pylist())
    lines_now = sum(len(contents.answers) + len(contents.problems) for contents in contents_by_file.values())
    if lines_now != lines_then:
        return True
    config = results.config
    last_read = (config.work_path / "judgements" / LATEST_FILE).stat().st_mtime
    paths = [config.answers_path / file.name for file in contents_by_file] + project_decision_files(config)
    return any(path.exists() and path.stat().st_mtime > last_read for path in paths)
