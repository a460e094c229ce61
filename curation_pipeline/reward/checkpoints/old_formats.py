"""Finding the ends of the rating scales in a checkpoint of format 1 to 3, which stored none.

The *manifest* is the checkpoint's `reward.json`. Its "heads" describe the small models that give the scores, and its
"calibration" has a record for each source of feedback that they learned from. Both may have a "scale", whose "ratings"
are the knots of a piecewise linear map. Its "lineage" says what the checkpoint was made from: under "feedback" each
source's settings, or under "imported" the name of a head that was trained elsewhere.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from curation_pipeline.feedback.rating_scales import Ends
from curation_pipeline.reward.heads.imported import SCALE_ENDS
from curation_pipeline.reward.scales.ends import scale_ends_of, stated_ratings


def add_scale_ends(manifest: dict[str, Any]) -> None:
    """Gives `ends` to each scale in a checkpoint's manifest that lacks them: its lowest and highest rating, or None."""
    feedback = manifest["lineage"].get("feedback", [])
    for calibration in manifest["calibration"]:
        scale = calibration["scale"]
        if scale and "ends" not in scale:
            # The inner knots of a scale by rank run from the lowest training rating to the highest. A linear scale
            # has none.
            training_ratings = scale["ratings"][1:-1]
            scale["ends"] = scale_ends_of([*training_ratings, *_stated_ratings_of(calibration, feedback)])
    for head in manifest["heads"]:
        scale = head.get("scale")
        if scale and "ends" not in scale:
            scale["ends"] = _ends_of_head(head, manifest)


def _stated_ratings_of(calibration: Mapping[str, Any], feedback: Sequence[Mapping[str, Any]]) -> Iterator[float]:
    """Yields the ratings that the settings `range` and `scores` name, for each source on this calibration's scale."""
    aspect = calibration["head"].rpartition("/")[0]  # from "aspect/head"
    scale_name = calibration["link"].partition(":")[2]  # from "kind:name"
    for entry in feedback:
        name = entry.get("scale") or entry.get("path") or entry.get("function") or entry.get("format") or "images"
        if name == scale_name and entry.get("aspect", "reward") == aspect:
            yield from stated_ratings(entry.get("range"), entry.get("scores"))


def _ends_of_head(head: Mapping[str, Any], manifest: Mapping[str, Any]) -> Ends | None:
    """Returns the published ends for an imported head, or else those of a source with the same knots, or else None."""
    if published_name := manifest["lineage"].get("imported"):
        return SCALE_ENDS.get(published_name)
    for calibration in manifest["calibration"]:
        is_of_this_head = calibration["head"] == f"{head['aspect']}/{head['head']}"
        if is_of_this_head and calibration["scale"] and calibration["scale"]["ratings"] == head["scale"]["ratings"]:
            return calibration["scale"]["ends"]
    return None
