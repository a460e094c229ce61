"""The routes that list, choose, rename, merge and delete aspects, classes and raters."""

from collections import Counter

import numpy as np

from curation_pipeline.app.answers.change import Change
from curation_pipeline.app.answers.fixed_names import why_name_is_fixed
from curation_pipeline.app.answers.history import NameKind, UndoStep
from curation_pipeline.app.answers.names import Names, former_names, revive
from curation_pipeline.app.answers.renaming import check_renaming, preview, rename
from curation_pipeline.app.answers.respelling import merge_spellings
from curation_pipeline.app.api.answers import store_change
from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.read_only import why_answers_cannot_be_saved
from curation_pipeline.app.requests.base import AspectRequest
from curation_pipeline.app.requests.names import ChosenName, NameChange, RenameRequest
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.core.config.answers import NAMES_FILE
from curation_pipeline.errors import Rejected

_MAX_STEPS_SHOWN = 12


class NameRoutes(RouteGroup):
    """Keeps the names in the folder of answers."""

    def __init__(self, workspace: Workspace, rng: np.random.Generator) -> None:
        super().__init__(workspace, rng)
        self._spellings_merged_for: PipelineResults | None = None

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns the aspects, the raters, this aspect's settings, and under `former` what other names have become."""
        workspace = self._workspace
        results = workspace.results
        if results is not self._spellings_merged_for and not why_answers_cannot_be_saved(workspace.config):
            merge_spellings(workspace.answers, results)  # when the app opens, and when a run has read label files
            self._spellings_merged_for = results
        names = Names(workspace.answers, results)
        return {
            "aspects": names.aspects,
            "raters": names.raters,
            "former": {"aspect": names.former("aspect"), "rater": names.former("rater")},
            "settings": workspace.answers.settings(snapshot.aspect) | {"classes": names.classes(snapshot.aspect)},
        }

    def names(self, request: AspectRequest) -> Json:
        """Returns each aspect, each rater and each class of this aspect, and the last steps of the `history`.

        Each has its `name`, its number of `answers`, and under `fixed` the reason why it cannot be changed, if any.
        """
        folder = self._workspace.answers
        results = self._workspace.results
        names = Names(folder, results)
        counts: dict[NameKind, Counter[str | None]] = {"aspect": Counter(), "class": Counter(), "rater": Counter()}
        for file in names.files:
            answers = folder.read(file).answers
            counts["aspect"][file.aspect] += len(answers)
            counts["rater"].update(answer.rater for answer in answers)
            if (file.aspect, file.way) == (request.aspect, "classes"):
                counts["class"].update(answer.label.text for answer in answers)
        reply: Json = {}
        for kind, count in counts.items():
            reply[kind] = [
                {
                    "name": name,
                    "answers": count[name],
                    "fixed": why_name_is_fixed(names, results, kind, name, request.aspect),
                }
                for name in names.in_use(kind, request.aspect)
            ]
        steps = [step for step in folder.history.steps_in_effect() if step.by or step.renaming]
        shown = {"number", "by", "time", "description"}
        return reply | {"history": [step.model_dump(include=shown) for step in steps[::-1][:_MAX_STEPS_SHOWN]]}

    def use_name(self, request: ChosenName) -> Json:
        """Returns the `name` in the spelling that is in use. A new aspect is made, and a former name is freed."""

        def edit(change: Change, names: Names) -> Json:
            name = names.spelling(request.kind, request.name)
            revive(former_names(change.document(NAMES_FILE), request.kind, ""), name)
            if request.kind == "aspect":
                change.aspect_settings(name)
            change.step.description = f"Chose the {request.kind} “{name}”"
            return {"name": name}

        return store_change(self._workspace, request.id, None, edit)

    def preview_rename(self, request: NameChange) -> Json:
        """Returns in `text` what the route `rename` would do, and whether it `is_merge`. It changes nothing."""
        draft = Change(self._workspace.answers, self._workspace.results, UndoStep(number=0))
        names = Names(draft.folder, draft.results)
        renaming = check_renaming(names, draft.results, request)
        return {"text": preview(renaming, rename(draft, names, renaming)), "is_merge": renaming.is_merge}

    def rename(self, request: RenameRequest) -> Json:
        """Renames, merges or deletes an aspect, a class or a rater, in one step. The reply has the new `name`."""

        def edit(change: Change, names: Names) -> Json:
            renaming = check_renaming(names, change.results, request)
            if renaming.is_merge and not request.merge:
                raise Rejected(f"The {renaming.kind} “{renaming.new}” exists already, so this would merge the two.")
            rename(change, names, renaming)
            return {"name": renaming.new}

        return store_change(self._workspace, request.id, request.rater, edit)
