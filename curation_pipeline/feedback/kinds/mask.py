"""The kind `mask`: a marked region of an image, such as where it has a defect."""

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import Rejected, first_line
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import (
    REGIONS,
    Evidence,
    Kind,
    Label,
    Predictions,
    ReadContext,
    ratio,
    softplus,
)
from curation_pipeline.feedback.names.search import KnownImage
from curation_pipeline.images.file_checks import open_image, read_orientation
from curation_pipeline.images.locations import join_location, read_location, stamp_of
from curation_pipeline.images.pillow_decoding import turn_upright
from curation_pipeline.images.scan_records import ATTACHMENT_KEY

if TYPE_CHECKING:
    from torch import Tensor

_ASPECT_RATIO_TOLERANCE = 0.03  # relative, between a mask and its image
_UPRIGHT = 1  # the EXIF orientation of an image that needs no turning
_JPEG_MARKED_ABOVE = 127  # compression smears faint values around the marked region
_LOSS_FLOOR = 0.02  # added before taking a logarithm, so that nearly perfect masks count as alike
_MAD_TO_DEVIATION = 1.4826  # for normal values, the standard deviation over the median absolute deviation
_MIN_LOG_LOSS_DEVIATION = 0.1
_UNSURE_LOGIT = 0.5  # the head is unsure of a patch whose logit is nearer to zero than this


class Mask(Kind):
    """A binary mask, modelled as a logistic regression for each of the encoder's patches.

    The encoder divides an image into a grid of patches, and the *head* is the small model that gives a logit for each.
    For n masks, the outputs are [n, patches, 1], and a target [n, patches] is 1 if any pixel of the patch is marked.
    """

    name = "mask"
    head = REGIONS
    layouts = (("image", "mask"),)
    attachment_roles = ("mask",)
    losses = ("cross_entropy",)
    has_logits = False  # `evidence` compares masks with each other, so scaling the outputs does not sharpen it
    main_metric = "iou"
    protocol = "over all patches of the set, on the encoder's grid; a patch is positive if any pixel is; threshold 0.5"

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Returns a label with the mask's file attached. The `mask` cell holds its path, or the file in base64.

        A path is noted in `context.attachments` with a stamp that changes when the file does. Raises Rejected if the
        file cannot be read.
        """
        cell = cells.raw("mask")
        if isinstance(cell, dict) and ATTACHMENT_KEY in cell:
            return Label("", attachment=base64.b64decode(cell[ATTACHMENT_KEY]))
        location = join_location(context.folder, cells.text("mask").replace("\\", "/"))
        context.attachments[location] = stamp_of(location)
        try:
            return Label("", attachment=read_location(location))
        except Rejected as problem:
            raise Rejected(f"the mask '{cells.text('mask')}' {problem}") from None

    def fit_to_images(self, label: Label, images: Sequence[KnownImage]) -> Label:
        """Returns the mask turned upright like its image, as a one-bit PNG. The label's text is a hash of its pixels.

        Raises Rejected if the mask cannot be decoded, or does not have its image's aspect ratio.
        """
        try:
            file = open_image(label.attachment or b"")
            mask = Image.fromarray(_marked_pixels(file))
        except Exception as error:
            raise Rejected(f"the mask is unusable: {first_line(error)}") from None
        image = images[0]
        # A mask is taken to be drawn on the image's stored pixels, unless its own EXIF or its shape says otherwise.
        mask_orientation = read_orientation(file)
        orientations = [image.orientation, _UPRIGHT] if mask_orientation == _UPRIGHT else [mask_orientation]
        for orientation in orientations:
            upright = turn_upright(mask, orientation)
            relative_aspect_ratio = upright.width * image.height / (upright.height * image.width)
            if abs(relative_aspect_ratio - 1) <= _ASPECT_RATIO_TOLERANCE:
                png = io.BytesIO()
                upright.save(png, "PNG")
                return Label(bytes_digest(upright.tobytes())[:16], attachment=png.getvalue())
        raise Rejected(f"the mask is {mask.width} x {mask.height}, but its image is {image.width} x {image.height}")

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        """Returns [n] the binary cross-entropy, averaged over each mask's patches."""
        logits = outputs[..., 0].float()
        patch_losses = logits.logaddexp(logits.new_zeros(())) - logits * targets
        return (patch_losses * valid).sum(-1) / valid.sum(-1)

    def loss_and_slopes(
        self, outputs: np.ndarray, targets: np.ndarray, valid: np.ndarray, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `loss` [n], and its derivatives in the logits [n, patches, 1]."""
        logits = outputs[..., 0]
        log_total_odds = softplus(logits)
        predicted = np.exp(logits - log_total_odds)
        patch_shares = valid / valid.sum(-1, keepdims=True, dtype=np.float32)
        losses = ((log_total_odds - logits * targets) * patch_shares).sum(-1)
        return losses, ((predicted - targets) * patch_shares)[..., None]

    def statistics(self, predictions: Predictions) -> np.ndarray:
        """Returns [n, 2]: the patches in the intersection, and in the union, of the predicted and the given mask."""
        is_predicted = predictions.scores > 0
        is_marked = predictions.targets > 0
        return np.column_stack([(is_predicted & is_marked).sum(1), (is_predicted | is_marked).sum(1)])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Returns the intersection over union (IoU) of all masks together."""
        intersection, union = statistics.sum(0)
        return {"iou": ratio(intersection, union)}

    def evidence(self, predictions: Predictions) -> Evidence:
        """Returns each mask's log-density if it is honest, and if it is a mistake.

        Patches are far from independent, so the product of their probabilities would be much too sure. Instead, z is a
        robust z-score of how far the log of a mask's loss lies above the median mask's, or zero if it lies below. An
        honest mask gets -z²/2, and a mistake a flat -1.
        """
        logits = predictions.scores
        losses = (np.logaddexp(0, logits) - logits * predictions.targets).mean(1)
        log_losses = np.log(losses + _LOSS_FLOOR)
        above_median = log_losses - np.median(log_losses)
        deviation = max(_MAD_TO_DEVIATION * float(np.median(np.abs(above_median))), _MIN_LOG_LOSS_DEVIATION)
        z_scores = (above_median / deviation).clip(0)
        unsure_share = (np.abs(logits) < _UNSURE_LOGIT).mean(1)
        return Evidence(if_right=-0.5 * z_scores**2, if_wrong=np.full(len(logits), -1.0), unsure=unsure_share > 0.5)

    def chance(self, predictions: Predictions) -> float:
        """Returns the IoU of marking every patch."""
        return float((predictions.targets > 0).mean())

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        """Returns a phrase that says how many patches the head marks, from logits [patches, 1]."""
        return f"{(outputs > 0).sum()} of {len(outputs)} patches"

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns the IoU of two targets [patches], or 1 if both are empty."""
        intersection = ((first > 0) & (second > 0)).sum()
        union = ((first > 0) | (second > 0)).sum()
        return ratio(intersection, union) if union else 1.0


def patch_targets(mask: bytes, encoder: EncoderInfo) -> np.ndarray:
    """Returns float32 [patches] from a stored mask's PNG: 1 for each patch of the encoder that has a marked pixel."""
    pixels = Image.open(io.BytesIO(mask)).convert("F")
    pooled = encoder.preprocessing.pool_mask(pixels, encoder.grid)
    return (pooled > 0).astype(np.float32).reshape(-1)


def _marked_pixels(file: Image.Image) -> np.ndarray:
    """Returns bool [height, width]: the pixels of a mask's file that are neither black nor transparent.

    If all the paint on a transparent background is black, that paint is the mask.
    """
    if file.mode.startswith(("I", "F")):  # one channel of integers or floats
        return np.asarray(file) > 0
    pixels = np.asarray(file.convert("RGBA"))
    is_opaque = pixels[..., 3] > 0
    black_up_to = _JPEG_MARKED_ABOVE if file.format == "JPEG" else 0
    is_marked = (pixels[..., :3].max(-1) > black_up_to) & is_opaque
    if is_opaque.all() or is_marked.any():
        return is_marked
    return is_opaque


MASK = Mask()
