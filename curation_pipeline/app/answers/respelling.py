"""Merges names that differ only in case or Unicode form.

The app never stores such names apart, but the first release did, and a label file may bring another spelling.
"""

from curation_pipeline.app.answers.change import Change, make_change
from curation_pipeline.app.answers.fixed_names import why_name_is_fixed
from curation_pipeline.app.answers.folder import AnswerFolder
from curation_pipeline.app.answers.history import NameKind, Renaming
from curation_pipeline.app.answers.names import Names, find_name
from curation_pipeline.app.answers.renaming import rename
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import name_key


def merge_spellings(folder: AnswerFolder, results: PipelineResults) -> None:
    """Makes each merge that is due, as a step of the history that no rater can undo. With none it writes nothing."""

    def merge_next(change: Change) -> None:
        names = Names(folder, results)
        if renaming := _next_merge(names, results):  # unless another app has just made it
            rename(change, names, renaming)

    made = []
    while (renaming := _next_merge(Names(folder, results), results)) and renaming not in made:
        make_change(folder, results, None, merge_next)
        made.append(renaming)


def _next_merge(names: Names, results: PipelineResults) -> Renaming | None:
    """Returns a merge that is due, or None. A spelling in the user's own files wins, and otherwise the first."""
    for rater in names.raters:
        if (spelling := find_name(rater, names.raters_in_label_files)) not in (None, rater):
            return Renaming(kind="rater", old=rater, new=spelling, is_merge=True)
    scopes: list[tuple[NameKind, str]] = [("aspect", ""), ("rater", ""), *(("class", name) for name in names.aspects)]
    for kind, aspect in scopes:
        spellings_by_key: dict[str, list[str]] = {}
        for name in names.in_use(kind, aspect):
            spellings_by_key.setdefault(name_key(name), []).append(name)
        for spellings in spellings_by_key.values():
            if len(spellings) < 2:
                continue
            fixed = [name for name in spellings if why_name_is_fixed(names, results, kind, name, aspect)]
            if kind == "rater":
                fixed += [name for name in spellings if name in names.raters_in_label_files]
            kept = (fixed or spellings)[0]
            for name in spellings:
                if name != kept and name not in fixed:
                    return Renaming(kind=kind, aspect=aspect, old=name, new=kept, is_merge=True)
    return None
