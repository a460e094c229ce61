"""The ends of rating scales: as a feedback entry states them, and as far as earlier checkpoints reveal them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from curation_pipeline.feedback.rating_scales import Ends
from curation_pipeline.reward.heads.imported import SCALE_ENDS
from curation_pipeline.reward.scales.ends import scale_ends_of, stated_ratings


def add_scale_ends(manifest: dict[str, Any]) -> None:
    """Gives its `ends` to each scale in the manifest of a checkpoint of format 1 to 3, which stored none."""
    feedback = manifest["lineage"].get("feedback", [])
    for calibration in manifest["calibration"]:
        if (scale := calibration["scale"]) and "ends" not in scale:
            scale["ends"] = scale_ends_of([*_trained_on(scale), *_stated_for(calibration, feedback)])
    for head in manifest["heads"]:
        if (scale := head.get("scale")) and "ends" not in scale:
            scale["ends"] = _ends_of_head(head, manifest)


def _trained_on(scale: Mapping[str, Any]) -> Sequence[float]:
    """The inner knots of a scale by rank run from the lowest training rating to the highest. A linear one has none."""
    return scale["ratings"][1:-1]


def _stated_for(calibration: Mapping[str, Any], feedback: Sequence[Mapping[str, Any]]) -> Iterator[float]:
    aspect = calibration["head"].rpartition("/")[0]
    scale_name = calibration["link"].partition(":")[2]
    for entry in feedback:
        name = next((entry[key] for key in ("scale", "path", "function", "format") if entry.get(key)), "images")
        if name == scale_name and entry.get("aspect", "reward") == aspect:
            yield from stated_ratings(entry.get("range"), entry.get("scores"))


def _ends_of_head(head: Mapping[str, Any], manifest: Mapping[str, Any]) -> Ends | None:
    if published_name := manifest["lineage"].get("imported"):
        return SCALE_ENDS.get(published_name)
    for calibration in manifest["calibration"]:
        is_of_this_head = calibration["head"] == f"{head['aspect']}/{head['head']}"
        if is_of_this_head and calibration["scale"] and calibration["scale"]["ratings"] == head["scale"]["ratings"]:
            return calibration["scale"]["ends"]
    return None
