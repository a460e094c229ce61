"""The table `curated_images` as the user chose it in the app: by a selection such as "the best 30", and by picks.

`picks` gives "pick" or "reject" by an image's id. An *aspect* is what is judged, such as quality.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.mining import CurateSettings
from curation_pipeline.core.store.schemas import SCORE_MEANS_WORTH
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.arrays import as_numpy
from curation_pipeline.feedback.picks import PICK, REJECT
from curation_pipeline.mining.curation.aspects import score_meanings
from curation_pipeline.mining.curation.issues import IssueFindings
from curation_pipeline.mining.curation.items import find_same_item_or_image
from curation_pipeline.mining.curation.labels import AspectLabels
from curation_pipeline.mining.curation.ranking import ImageRanking, scores_are_ratings, without_scores
from curation_pipeline.mining.curation.rules import with_columns
from curation_pipeline.mining.curation.selection import Candidates, Flags, Selection, select
from curation_pipeline.mining.curation.selection_rule import SavedSelection, SelectionRule, has_own_rules

Picks = Mapping[str, str]


class ScoredProject(NamedTuple):
    """What a selection is made from.

    Attributes:
        files: The usable rows of `raw_images`.
        image_scores: The stored table of the checkpoint's scores. It is empty if there is no model.
        issues: The table `image_issues`, or an empty one.
        labels: The user's labels for the selection's aspect.
        way_by_source: For each feedback source that the app wrote, its way of labelling, such as "stars".
    """

    files: pa.Table
    image_scores: Output
    issues: pa.Table
    labels: AspectLabels
    way_by_source: Mapping[str, str]


def selection_to_follow(
    saved: SavedSelection | None, picks: Picks, settings: CurateSettings, *, has_scores: bool
) -> SavedSelection | None:
    """Returns the selection that `curated_images` is to hold, or None if the rules under `curate` decide.

    That is the `saved` one, unless the project file has rules of its own. Where neither says anything and there is no
    model, the picks are kept, or without any all pictures but the rejects.
    """
    if saved and saved.rule.keep != "unset" and not has_own_rules(settings, saved.aspect):
        return saved
    if has_scores or settings.drop_issues or not picks:
        return None
    rule = SelectionRule(keep="picks" if PICK in picks.values() else "all")
    return SavedSelection(aspect=settings.aspect or "", rule=rule)


def select_as_in_app(project: ScoredProject, saved: SavedSelection, picks: Picks) -> Selection:
    """Applies the rule to all of the project's files, as the app does."""
    flags = Flags.of_images(project.files["image_id"], picks)
    findings = IssueFindings(project.files, project.issues)
    return select(Candidates(_rank_files(project, saved.aspect), findings, flags, _mean_stars(project)), saved.rule)


def with_effect_of_picks(curate_with: Callable[[Picks], Tables], picks: Picks, image_ids: pa.ChunkedArray) -> Tables:
    """Returns `curate_with(picks)`, and notes in its metadata what the picks and the rejects have changed.

    `image_ids` are those of the project's images. A pick or a reject of any other counts for nothing.
    """
    curated = curate_with(picks)
    flagged_ids = image_ids.filter(pc.is_in(image_ids, pa.array(picks.keys(), pa.string()))).to_pylist()
    if not flagged_ids:
        return curated
    picked = {image_id for image_id in flagged_ids if picks[image_id] == PICK}
    rejected = {image_id for image_id in flagged_ids if picks[image_id] == REJECT}
    kept_anyway = set(curate_with({}).table["image_id"].to_pylist())
    added = len(picked - kept_anyway)
    left_out = len(rejected & kept_anyway)
    notes = [curated.metadata.get("note", "")]
    if picked:
        notes.append(f"Your picks: {added:,} added, {len(picked) - added:,} in anyway.")
    if rejected:
        notes.append(f"Your rejects: {left_out:,} taken out, {len(rejected) - left_out:,} out anyway.")
    curated.metadata |= {"added_by_picks": added, "left_out_by_rejects": left_out, "note": " ".join(notes).strip()}
    return curated


def _rank_files(project: ScoredProject, aspect: str) -> ImageRanking:
    """Ranks the files as the app does. None has a score unless the aspect's scores say how good an image is."""
    files = without_scores(project.files)
    scores = project.image_scores.table()
    metadata = project.image_scores.metadata
    if score_meanings(scores, metadata).get(aspect) != SCORE_MEANS_WORTH:
        return ImageRanking.without_labels(files)
    scores = scores.filter(pc.field("aspect") == aspect)
    positions = find_same_item_or_image(files, scores)
    rows = scores.take(pa.array(positions, mask=positions < 0))
    rows = with_columns(rows, {name: files[name] for name in ("image_id", "source", "path")})

    labels = project.labels
    on_rating_scale = scores_are_ratings(aspect, metadata, labels)
    if set(labels.judgements["source"].unique().to_pylist()) <= set(project.way_by_source):
        # The app goes by its own answers at once, and so without the consensus, which only a run can work out.
        on_scale = _sources_of_stars(project) if on_rating_scale else []
        labels = replace(labels, consensus=labels.consensus.slice(0, 0), sources_on_scale=frozenset(on_scale))
    return ImageRanking.from_labels(rows, labels, on_rating_scale=on_rating_scale)


def _mean_stars(project: ScoredProject) -> np.ndarray:
    """Returns float [files]: the mean of the stars that each was given in the app, or NaN."""
    ratings = project.labels.ratings
    ratings = ratings.filter(pc.is_in(ratings["source"], pa.array(_sources_of_stars(project), pa.string())))
    stars = pa.table({"image_id": pc.list_flatten(ratings["image_ids"]), "stars": pc.list_flatten(ratings["target"])})
    means = stars.group_by("image_id").aggregate([("stars", "mean")])
    return as_numpy(means["stars_mean"].take(pc.index_in(project.files["image_id"], means["image_id"])))


def _sources_of_stars(project: ScoredProject) -> list[str]:
    return [source for source, way in project.way_by_source.items() if way == "stars"]
