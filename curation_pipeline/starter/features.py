"""The features that `curation init` proposes for these images on this machine. docs/benchmarks.md has the figures."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from curation_pipeline.core.compute.accelerator import pick_device
from curation_pipeline.core.errors import Rejected
from curation_pipeline.encoders.openvino_runtime import has_vnni
from curation_pipeline.encoders.phrases import split_into_phrases
from curation_pipeline.images.file_checks import open_image

_SAMPLE = 20
_SIDE_WITH_DETAIL = 448  # twice the default encoder's input
_SHARE_WITH_PHRASES = 0.25
_IMAGES_THAT_REPAY_INT8 = 500  # converting the model takes as long as embedding some dozens


def propose_features(pictures: Sequence[Path], prompts: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Settings, and what to say of their costs. `prompts` is a sample."""
    settings: dict[str, Any] = {}
    notes = []
    if median(list(_short_sides(pictures[:: len(pictures) // _SAMPLE + 1])) or [0]) >= _SIDE_WITH_DETAIL:
        settings["detail"] = True
        notes.append(
            "'detail' lets the model see blur and noise that shrinking these images would hide. It helped with "
            "photographs' quality, but not with generated images. On a CPU embedding takes nearly twice as long, "
            "and the cache is 60% larger."
        )
    if sum(len(split_into_phrases(prompt)) > 1 for prompt in prompts) > _SHARE_WITH_PHRASES * len(prompts):
        settings["phrases"] = True
        notes.append(
            "'phrases' reads the parts of a prompt by themselves too, so that less of a long one is cut off. It helped "
            "with ratings of how well images fit their prompts, but not of their quality. Each phrase takes as long "
            "to embed as a prompt."
        )
    if len(pictures) >= _IMAGES_THAT_REPAY_INT8 and has_vnni() and pick_device("auto").type == "cpu":
        if find_spec("openvino"):
            settings["compute"] = {"precision": "int8"}
            notes.append(
                "There is no GPU here, and int8 embeds up to three times as fast with about the same accuracy. Remove "
                "it to fine-tune, or if the reward is to run on a GPU or be exported with exactly the same scores."
            )
        else:
            notes.append(
                "There is no GPU here. To embed up to three times as fast, install curation-pipeline[openvino] and "
                "add 'compute: {precision: int8}'."
            )
    return settings, notes


def _short_sides(pictures: Sequence[Path]) -> Iterator[int]:
    for path in pictures:
        with suppress(Rejected, OSError):  # `check` and the first run name such files
            yield min(open_image(path.read_bytes()).size)
