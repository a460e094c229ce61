"""A region of an image. Its slots are the encoder's patches, each positive if any pixel in it is."""

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from curation_pipeline.core.errors import Rejected, first_line
from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import REGIONS, Evidence, Kind, Label, Predictions, ReadContext, ratio
from curation_pipeline.feedback.names.lookup import KnownImage
from curation_pipeline.images.file_checks import open_image, read_orientation
from curation_pipeline.images.locations import join_location, read_location, stamp_of
from curation_pipeline.images.pillow_decoding import turn_upright
from curation_pipeline.images.scan_records import ATTACHMENT_KEY

if TYPE_CHECKING:
    from torch import Tensor

_SHAPE_TOLERANCE = 0.03


class Mask(Kind):
    name = "mask"
    head = REGIONS
    layouts = (("image", "mask"),)
    attachment_roles = ("mask",)
    losses = ("cross_entropy",)
    has_logits = False
    main_metric = "iou"
    protocol = "over all patches of the set, on the encoder's grid; a patch is positive if any pixel is; threshold 0.5"

    def label(self, cells: Cells, context: ReadContext) -> Label:
        given = cells.raw("mask")
        if isinstance(given, dict) and ATTACHMENT_KEY in given:
            return Label("", attachment=base64.b64decode(given[ATTACHMENT_KEY]))
        location = join_location(context.folder, cells.text("mask").replace("\\", "/"))
        context.attachments[location] = stamp_of(location)
        try:
            return Label("", attachment=read_location(location))
        except Rejected as problem:
            raise Rejected(f"the mask '{cells.text('mask')}' {problem}") from None

    def fit_to_images(self, label: Label, images: Sequence[KnownImage]) -> Label:
        """Stores the mask upright, as a one-bit PNG."""
        try:
            file = open_image(label.attachment or b"")
            mask = Image.fromarray(_marked_pixels(file))
        except Exception as error:
            raise Rejected(f"the mask is unusable: {first_line(error)}") from None
        image = images[0]
        # A mask was drawn on the stored pixels, unless its own EXIF or its shape says otherwise.
        turns = [read_orientation(file)] if read_orientation(file) != 1 else [image.orientation, 1]
        for upright in (turn_upright(mask, turn) for turn in turns):
            if abs(upright.width * image.height / (upright.height * image.width) - 1) <= _SHAPE_TOLERANCE:
                buffer = io.BytesIO()
                upright.save(buffer, "PNG")
                return Label(bytes_digest(upright.tobytes())[:16], attachment=buffer.getvalue())
        raise Rejected(f"the mask is {mask.width} x {mask.height}, but its image is {image.width} x {image.height}")

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        logits = outputs[..., 0].float()
        return ((logits.logaddexp(logits.new_zeros(())) - logits * targets) * valid).sum(-1) / valid.sum(-1)

    def statistics(self, predictions: Predictions) -> np.ndarray:
        found, marked = predictions.scores > 0, predictions.targets > 0
        return np.column_stack([(found & marked).sum(1), (found | marked).sum(1)])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        return {"iou": ratio(*statistics.sum(0))}

    def evidence(self, predictions: Predictions) -> Evidence:
        """Patches are far from independent, so a mask is judged by how its loss stands among the others'."""
        logits = predictions.scores
        log_loss = np.log((np.logaddexp(0, logits) - logits * predictions.targets).mean(1) + 0.02)
        excess = log_loss - np.median(log_loss)
        deviations = (excess / max(1.4826 * float(np.median(np.abs(excess))), 0.1)).clip(0)
        return Evidence(-0.5 * deviations**2, np.full(len(logits), -1.0), (np.abs(logits) < 0.5).mean(1) > 0.5)

    def chance(self, predictions: Predictions) -> float:
        """Marking every patch."""
        return float((predictions.targets > 0).mean())

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return f"{(outputs > 0).sum()} of {len(outputs)} patches"

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        union = ((first > 0) | (second > 0)).sum()
        return ratio(((first > 0) & (second > 0)).sum(), union) if union else 1.0


def patch_targets(mask: bytes, encoder: EncoderInfo) -> np.ndarray:
    """float32 [patches], from a stored mask."""
    pooled = encoder.preprocessing.pool_mask(Image.open(io.BytesIO(mask)).convert("F"), encoder.grid)
    return (pooled > 0).astype(np.float32).reshape(-1)


def _marked_pixels(file: Image.Image) -> np.ndarray:
    """Whatever is neither black nor transparent. On a transparent ground, black paint counts too."""
    if file.mode.startswith(("I", "F")):
        return np.asarray(file) > 0
    pixels = np.asarray(file.convert("RGBA"))
    brightness, opaque = pixels[..., :3].max(-1), pixels[..., 3] > 0
    marked = brightness > (127 if file.format == "JPEG" else 0)  # compression smears faint values about
    return marked & opaque if opaque.all() or (marked & opaque).any() else opaque


MASK = Mask()
