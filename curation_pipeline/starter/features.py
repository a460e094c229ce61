"""Proposing the settings that suit these images and this machine: `detail`, `phrases` and int8.

docs/benchmarks.md has the measurements behind what the notes say.

`detail` also shows the encoder crops at the image's own resolution. `phrases` also reads each part of a prompt by
itself. int8 runs the encoder in 8-bit integers on a CPU.
"""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from curation_pipeline.core.compute.accelerator import pick_device
from curation_pipeline.encoders.cpu_tower import has_quick_bfloat16
from curation_pipeline.encoders.openvino_runtime import has_vnni
from curation_pipeline.encoders.phrases import split_into_phrases
from curation_pipeline.errors import Rejected
from curation_pipeline.images.file_checks import open_image

_IMAGES_MEASURED = 20
_MIN_SIDE_FOR_DETAIL = 448  # twice the default encoder's input
_MIN_SHARE_WITH_PHRASES = 0.25
_MIN_IMAGES_FOR_INT8 = 500  # converting the model takes as long as embedding some dozens


def propose_features(images: Sequence[Path], prompts: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns settings for the project file, and a note on the gain and the cost of each.

    `images` are all the image files, of which a few are opened. `prompts` need be only some of the prompts.
    """
    settings: dict[str, Any] = {}
    notes = []
    if _typical_short_side(images) >= _MIN_SIDE_FOR_DETAIL:
        settings["detail"] = True
        notes.append(
            "'detail' lets the model see blur and noise that shrinking these images would hide. In benchmarks it "
            "helped with photographs' quality, but not with generated images. On a CPU embedding takes nearly twice as "
            "long, and the cache is 60% larger."
        )
    with_several_phrases = sum(len(split_into_phrases(prompt)) > 1 for prompt in prompts)
    if with_several_phrases > _MIN_SHARE_WITH_PHRASES * len(prompts):
        settings["phrases"] = True
        notes.append(
            "'phrases' reads the parts of a prompt by themselves too, so that less of a long one is cut off. In "
            "benchmarks it helped with ratings of how well images fit their prompts, but not of their quality. Each "
            "phrase takes as long to embed as a prompt."
        )
    if len(images) >= _MIN_IMAGES_FOR_INT8 and _would_int8_pay():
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


def _would_int8_pay() -> bool:
    """Whether there is no GPU, and the CPU is quick in int8 (VNNI) but not in bfloat16, which needs no setting."""
    return has_vnni() and not has_quick_bfloat16() and pick_device("auto").type == "cpu"


def _typical_short_side(images: Sequence[Path]) -> float:
    """Returns the median length in pixels of the shorter side of a few evenly spaced images, or 0 if none opens."""
    step = len(images) // _IMAGES_MEASURED + 1
    sides = []
    for path in images[::step]:
        with suppress(Rejected, OSError):  # `check` and the first run name such files
            sides.append(min(open_image(path.read_bytes()).size))
    return median(sides) if sides else 0
