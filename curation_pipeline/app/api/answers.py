"""The routes that save, change and take back what raters have said."""

from collections.abc import Callable

from curation_pipeline.app.answers.answer_list import list_answers, matching_answers
from curation_pipeline.app.answers.change import Change, make_change
from curation_pipeline.app.answers.decisions import DecisionDraft
from curation_pipeline.app.answers.marking import give_answer, give_stars, set_flags, take_back
from curation_pipeline.app.answers.names import Names, former_names, revive
from curation_pipeline.app.answers.respelling import merge_spellings
from curation_pipeline.app.answers.undoing import last_step_by, undo_step
from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.read_only import why_answers_cannot_be_saved
from curation_pipeline.app.requests.answers import (
    AnswerListRequest,
    MarksRequest,
    NewAnswer,
    NewFlags,
    NewSettings,
    NewStars,
    TakeBackRequest,
    UndoRequest,
)
from curation_pipeline.app.reviewed_answers import apply_review_decisions
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.core.config.answers import NAMES_FILE, name_key
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.errors import Rejected, StoreError
from curation_pipeline.feedback.decisions.saved import project_decision_files
from curation_pipeline.feedback.formats.curation_ui import question_key
from curation_pipeline.feedback.picks import REJECT, picks_stamp, read_picks

Edit = Callable[[Change, Names], Json | None]


def store_change(workspace: Workspace, id: str | None, rater: str | None, edit: Edit) -> Json:
    """Makes one change to the folder of answers, and returns its reply once it is on disk.

    `edit` gets the draft, whose `step.by` is the rater's present name, and the project's names. The reply has a
    `description` of the change. The app's model is then fitted again in the background.
    """

    def edit_as_rater(change: Change) -> Json | None:
        names = Names(change.folder, change.results)
        change.step.by = rater and names.resolve("rater", rater)
        return edit(change, names)

    reply = make_change(workspace.answers, workspace.results, id, edit_as_rater)
    workspace.refit_soon()
    return reply


class AnswerRoutes(RouteGroup):
    """Writes answers, flags and settings to the folder of answers, and undoes that."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns this aspect's number of answers by way of labelling, and why none can be saved, if so.

        `answers_version` changes with any answer, flag, name or review decision.
        """
        workspace = self._workspace
        folder = workspace.answers
        contents = {file: folder.read(file) for file in folder.files()}
        last_step_numbers = [step.number for step in folder.history.steps()[-1:]]
        stamps = [file.stamp for file in contents.values()]
        stamps += [file_stamp(path.stat()) for path in project_decision_files(workspace.config)]
        return {
            "answers": {file.way: len(contents[file].answers) for file in contents if file.aspect == snapshot.aspect},
            "answers_version": json_digest(stamps, picks_stamp(workspace.config), last_step_numbers)[:16],
            "cannot_save": why_answers_cannot_be_saved(workspace.config),
        }

    def problems(self, snapshot: AspectSnapshot) -> list[str]:
        """Returns the first unusable line of each file of answers, and the newest damaged file of the history."""
        folder = self._workspace.answers
        problems = [problem for file in folder.files() for problem in folder.read(file).problems[:1]]
        damage = folder.history.describe_damage()
        return [*problems, damage] if damage else problems

    def answer(self, request: NewAnswer) -> Json:
        """Saves an answer, in place of the rater's earlier one to that question."""

        def edit(change: Change, names: Names) -> None:
            file = change.folder.locate(names.resolve("aspect", request.aspect), request.way)
            answer = request.answer
            if request.way == "classes":
                answer = names.resolve("class", str(answer), file.aspect)
                if answer not in names.classes(file.aspect):
                    raise Rejected(f"“{answer}” is not one of the classes. Add it first.")
            give_answer(change, file, request.id, names.resolve("rater", request.rater), request.images, answer)

        return store_change(self._workspace, request.id, request.rater, edit)

    def rate(self, request: NewStars) -> Json:
        """Gives stars to any number of images, or clears them, in one step."""

        def edit(change: Change, names: Names) -> None:
            file = change.folder.locate(names.resolve("aspect", request.aspect), "stars")
            give_stars(change, file, request.id, names.resolve("rater", request.rater), request.images, request.stars)

        return store_change(self._workspace, request.id, request.rater, edit)

    def flag(self, request: NewFlags) -> Json:
        """Picks, rejects or unflags any number of images, in one step."""
        flags = dict.fromkeys(request.rejected, REJECT) | dict.fromkeys(request.images, request.flag)
        return store_change(self._workspace, request.id, request.rater, lambda change, _: set_flags(change, flags))

    def marks(self, request: MarksRequest) -> Json:
        """Returns `stars` and `flags`, each with a value or None for every image, with review decisions applied."""
        workspace = self._workspace
        file = workspace.answers.locate(request.aspect, "stars")
        contents = workspace.answers.read(file)
        lines = [contents.latest.get(question_key(request.rater, [image])) for image in set(request.images)]
        as_given = [line.answer for line in lines if line and line.answer]
        decisions = DecisionDraft(workspace.results).that_apply(file, contents)
        reviewed = apply_review_decisions("stars", as_given, decisions)
        stars = {answer.images[0]: answer.label.target[0] for answer in reviewed}
        picks = read_picks(workspace.config)
        return {
            "stars": [stars.get(image) for image in request.images],
            "flags": [picks.get(image) for image in request.images],
        }

    def answer_list(self, request: AnswerListRequest) -> Json:
        """Returns the newest of the answers that a filter chooses, and the `count` of all that it does."""
        return list_answers(self._workspace.answers, self._workspace.results, request)

    def take_back(self, request: TakeBackRequest) -> Json:
        """Takes back any number of an aspect's answers in one step, together with any review decisions about them."""

        def edit(change: Change, names: Names) -> None:
            aspect = names.resolve("aspect", request.aspect)
            if request.answers is None:
                matching = matching_answers(change.folder, request.model_copy(update={"aspect": aspect}), request.until)
                ids = {line.answer.id for _, line in matching if line.answer}
            else:
                ids = set(request.answers)
            files = [file for file in names.files if file.aspect == aspect]
            if not take_back(change, files, lambda answer: answer.id in ids):
                raise Rejected("Those answers have been changed or taken back already.")

        return store_change(self._workspace, request.id, request.rater, edit)

    def undo_last(self, request: UndoRequest) -> Json:
        """Undoes the rater's last change, or the step that is named. The reply's `description` says what happened."""

        def edit(change: Change, names: Names) -> Json | None:
            history = change.folder.history
            steps = history.steps_in_effect()
            rater = names.resolve("rater", request.rater)
            if request.step is None:
                step = last_step_by(rater, steps)
            else:
                step = next((step for step in steps if step.number == request.step and step.by), None)
            # A damaged step may be the one that is meant, or the undo of this one.
            if damage := history.describe_damage(after=step.number if step else 0):
                raise StoreError(damage)
            change.step.by = None  # an undo is not undone
            if step:
                return undo_step(change, step)
            has_others = request.step is None and any(step.by for step in steps)
            change.step.description = f"“{rater}” has nothing to undo." if has_others else "There is nothing to undo."
            return None

        reply = store_change(self._workspace, request.id, request.rater, edit)
        if not reply.get("question"):  # a name may have come back that has since been typed in another spelling
            merge_spellings(self._workspace.answers, self._workspace.results)
        return reply

    def settings(self, request: NewSettings) -> Json:
        """Saves the words for what the user likes and dislikes in an aspect, or adds classes to it."""

        def edit(change: Change, names: Names) -> Json:
            aspect = names.resolve("aspect", request.aspect)
            change.aspect_settings(aspect).update(request.model_dump(include={"like", "dislike"}, exclude_none=True))
            change.step.description = "Changed the words for what you like and dislike"
            if request.classes is not None:
                _add_classes(change, names, aspect, request.classes)
            return {"aspect": aspect}

        return store_change(self._workspace, request.id, request.rater, edit)


def _add_classes(change: Change, names: Names, aspect: str, typed: list[str]) -> None:
    """Appends those classes that the aspect does not have yet in any spelling. The others keep their number keys."""
    present = names.classes(aspect)
    by_key = {name_key(name): name for name in present}
    added = []
    for name in typed:
        if name_key(name) not in by_key:
            by_key[name_key(name)] = name
            added.append(name)
            revive(former_names(change.document(NAMES_FILE), "class", aspect), name)
    if added:
        change.aspect_settings(aspect)["classes"] = [*present, *added]
        change.step.description = f"Added the class{'es' if len(added) > 1 else ''} {', '.join(added)}"
    else:
        change.step.by = None
        change.step.description = f"There is a class {', '.join(by_key[name_key(name)] for name in typed)} already"
