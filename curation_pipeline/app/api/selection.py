"""The routes for the selection: the files that are to be exported."""

from curation_pipeline.app.answers.names import Names
from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.api.grid import files_for
from curation_pipeline.app.grid import tiles_of
from curation_pipeline.app.read_only import why_answers_cannot_be_saved, why_cannot_export
from curation_pipeline.app.requests.selection import ExportRequest, SaveSelectionRequest, SelectionQuery
from curation_pipeline.app.selection.export import export_files, problem_with_name, selection_digest
from curation_pipeline.app.selection.files import select_files
from curation_pipeline.app.selection.histogram import score_histogram
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.errors import Rejected, StoreError
from curation_pipeline.evaluation.selection_sentences import describe_selection
from curation_pipeline.mining.curation.selection import Selection
from curation_pipeline.mining.curation.selection_rule import (
    SavedSelection,
    has_own_rules,
    read_saved_selection,
    write_saved_selection,
)

_TILES_PER_SIDE = 4


class SelectionRoutes(RouteGroup):
    """Chooses among the grid's files, and exports them."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns the `saved_selection`, if one can be read, with its `aspect`, its `rule` and that `in_words`."""
        try:
            saved = read_saved_selection(self._workspace.config.answers_path)
        except StoreError:  # a run reports it, and the next choice replaces the file
            saved = None
        return {"saved_selection": saved.model_dump() | {"in_words": saved.rule.in_words()} if saved else None}

    def selection(self, request: SelectionQuery) -> Json:
        """Describes what a rule selects among the grid's files.

        Returns:
            `counts` of the files that are `selected` and of the `rest`; `sentences` and a `histogram` for the user; the
            tiles of the `last_in` and the `first_out` by score; the `digest` that an export of it must give; whether
            a search or filter `is_narrowing` the files; the `score_source`, as `ScoreSource` names it; and whether the
            project file `has_own_rules`, which `curation export` then follows instead.
        """
        snapshot, selection = self._select(request)
        selected_count = int(selection.is_selected.sum())
        by_score = selection.is_eligible & selection.ranking.is_scored & ~selection.candidates.flags.is_picked
        last_in = selection.best_first(by_score & selection.is_selected)[-_TILES_PER_SIDE:]
        first_out = selection.best_first(by_score & ~selection.is_selected)[:_TILES_PER_SIDE]
        return {
            "counts": {"selected": selected_count, "rest": int(selection.is_top.sum()) - selected_count},
            "sentences": describe_selection(selection),
            "histogram": score_histogram(selection),
            "last_in": tiles_of(snapshot, last_in),
            "first_out": tiles_of(snapshot, first_out),
            "digest": selection_digest(selection),
            "is_narrowing": not selection.is_on_offer.all(),
            "score_source": snapshot.score_source,
            "has_own_rules": has_own_rules(self._workspace.config.curate, request.aspect),
        }

    def save_selection(self, request: SaveSelectionRequest) -> Json:
        """Keeps a rule as the project's own, for the app's next start and for `curation export`."""
        obstacle = why_answers_cannot_be_saved(self._workspace.config)
        if obstacle:
            raise Rejected(obstacle)
        folder = self._workspace.answers
        with folder.locked():  # another tab may be renaming the aspect, which rewrites the same file
            aspect = Names(folder, self._workspace.results).resolve("aspect", request.aspect)
            write_saved_selection(folder.path, SavedSelection(aspect=aspect, rule=request.selection))
        return {}

    def export(self, request: ExportRequest) -> Json:
        """Exports the selected files or the rest, and returns their `path` and `count`, or else a `name_problem`."""
        obstacle = why_cannot_export(self._workspace.config)
        if obstacle:
            raise Rejected(obstacle)
        name_problem = problem_with_name(request.to)
        if name_problem:
            return {"name_problem": name_problem}
        destination, count = export_files(*self._select(request), request)
        return {"path": str(destination), "count": count}

    def _select(self, request: SelectionQuery) -> tuple[AspectSnapshot, Selection]:
        snapshot, files = files_for(self._workspace, request)
        return snapshot, select_files(snapshot, files, request.selection)
