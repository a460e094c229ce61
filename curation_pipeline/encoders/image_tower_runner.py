"""Running the image tower on a device: in half precision, compiled if that pays, and within the device's memory.

The *image tower* is the half of an encoder that takes images. A *view* is one kind of vector that an encoder gives,
such as an image's pooled vector or a summary of its middle layers.
"""

import copy
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.memory import is_out_of_memory
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.vectors import all_finite
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.cpu_tower import encode_images_quickly
from curation_pipeline.encoders.info import PATCHES
from curation_pipeline.encoders.openvino_runtime import OpenVinoTower, int8_tower
from curation_pipeline.errors import EncoderError, first_line

VectorsByName = dict[str, np.ndarray]
"""float16 [n, ...] for each view, by the view's name."""

NOT_FINITE_MESSAGE = "The encoder gives values that are not finite, even in float32. Check its weights."
_MIN_SECONDS_LEFT_TO_COMPILE = 300  # compiling takes about a minute, and saves up to a third
_BATCHES_TIMED = 16


class ImageTowerRunner:
    """Runs batches through an encoder's image tower by the fastest way that the settings allow.

    It recovers from three faults: a compiled model that fails is dropped, a batch that runs out of memory is halved,
    and a batch that overflows half precision is run again in float32.

    Attributes:
        batch_size: The most images in one forward pass. It shrinks when memory runs out.
    """

    def __init__(self, encoder: Encoder, accelerator: Accelerator) -> None:
        settings = accelerator.settings
        self.batch_size = accelerator.batch_size
        self._accelerator = accelerator
        self._float32_encoder = encoder
        # Half-precision weights are much quicker than autocast, which keeps the activations between layers in float32.
        self._fast_encoder = copy.deepcopy(encoder).half() if accelerator.dtype == torch.float16 else encoder
        self._int8_tower = int8_tower(encoder) if encoder.int8 else None
        self._may_use_bfloat16 = settings.precision == "auto" and not settings.exact and encoder.device.type == "cpu"

        self._compiled: Callable[..., dict[str, torch.Tensor]] | None = None
        self._uses_openvino = settings.runtime == "openvino" and encoder.device.type == "cpu"
        if self._uses_openvino:
            self._compiled = OpenVinoTower(encoder, "bf16" if accelerator.dtype == torch.bfloat16 else "f32")
        # Whether torch.compile is still to be called: True, False, or "auto" for once the job is seen to be long.
        self._compile = settings.compile
        if settings.exact or self._uses_openvino or self._int8_tower:
            self._compile = False
        self._batch_start_times: deque[float] = deque(maxlen=_BATCHES_TIMED + 1)

    def compile_if_worthwhile(self, images_left: int) -> None:
        """Compiles the model, once, if the settings ask for it or the job is long. Call it before each batch."""
        if self._compile == "auto":
            self._batch_start_times.append(time.monotonic())
            if not self._would_compiling_pay(images_left):
                return
        if self._compile:
            log.info("Compiling the encoder")
            self._compiled = torch.compile(self._fast_encoder.encode_images, dynamic=False)
            self._compile = False

    def _would_compiling_pay(self, images_left: int) -> bool:
        """Whether, on CUDA and at the pace of the last batches, the job has more than five minutes to go."""
        if len(self._batch_start_times) <= _BATCHES_TIMED or self._float32_encoder.device.type != "cuda":
            return False
        seconds_per_batch = float(np.median(np.diff(list(self._batch_start_times))))
        seconds_left = seconds_per_batch * images_left / self._accelerator.batch_size
        return seconds_left >= _MIN_SECONDS_LEFT_TO_COMPILE

    def start(
        self, pixels: torch.Tensor, view_names: Sequence[str], *, mirrored: bool = False
    ) -> Callable[[], VectorsByName]:
        """Starts a batch on the device without waiting for it, so that the next can be queued behind it.

        Args:
            pixels: uint8 [n, 3, height, width], on the device, already at the size that the encoder takes.
            view_names: The views to compute.
            mirrored: Whether the images are mirrored first.

        Returns:
            A function that waits for the batch, and returns its vectors. It raises EncoderError if they are not
            finite even in float32.
        """
        parts = self._run_within_memory(pixels, view_names, mirrored, in_float32=False)
        finished = None
        if pixels.is_cuda:
            finished = torch.cuda.current_stream(pixels.device).record_event(torch.cuda.Event(blocking=True))

        def wait_for_vectors() -> VectorsByName:
            if finished:
                finished.synchronize()
            vectors = _concatenate(parts)
            if _are_finite(vectors):
                return vectors
            vectors = _concatenate(self._run_within_memory(pixels, view_names, mirrored, in_float32=True))
            if not _are_finite(vectors):
                raise EncoderError(NOT_FINITE_MESSAGE)
            return vectors

        return wait_for_vectors

    def _run_within_memory(
        self, pixels: torch.Tensor, view_names: Sequence[str], mirrored: bool, *, in_float32: bool
    ) -> list[dict[str, torch.Tensor]]:
        """Runs the pixels in parts of `batch_size`, which is halved until a part fits. Returns each part's views."""
        while True:
            try:
                parts = pixels.split(self.batch_size)
                return [self._run_part(part, tuple(view_names), mirrored, in_float32) for part in parts]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if min(self.batch_size, len(pixels)) == 1:
                    raise EncoderError(
                        "The device runs out of memory with one image. Free it, or choose a smaller encoder."
                    ) from None
            self.batch_size = min(self.batch_size, len(pixels)) // 2
            self._compiled = None
            log.warning("The device ran out of memory. Going on with batches of %d.", self.batch_size)

    @torch.no_grad()
    def _run_part(
        self, pixels: torch.Tensor, view_names: tuple[str, ...], mirrored: bool, in_float32: bool
    ) -> dict[str, torch.Tensor]:
        """Returns the views of uint8 pixels in float16, on the CPU.

        On CUDA the copy to the CPU may still be under way, unless `in_float32` is set.
        """
        if mirrored:
            pixels = pixels.flip(-1)
        pixels = pixels.float() / 255
        if in_float32:
            vectors = self._float32_encoder.encode_images(pixels, view_names)
            vectors = {name: _clamp_to_float16(values) for name, values in vectors.items()}
        else:
            with self._accelerator.autocast() if self._accelerator.dtype == torch.bfloat16 else nullcontext():
                vectors = self._encode_fast(pixels, view_names)
        if mirrored and PATCHES in vectors:
            vectors[PATCHES] = vectors[PATCHES].flip(2)  # flipped back, so the image's own mask fits them
        non_blocking = pixels.is_cuda and not in_float32
        return {name: vectors[name].half().to("cpu", non_blocking=non_blocking) for name in view_names}

    def _encode_fast(self, pixels: torch.Tensor, view_names: tuple[str, ...]) -> dict[str, torch.Tensor]:
        """Returns the views of float pixels from the int8 tower, else the compiled model, else the model itself."""
        if self._int8_tower:  # its vectors have a cache key of their own, so nothing may stand in for it
            return self._int8_tower(pixels, view_names)
        # torch compiles for one shape, so a shorter batch would make it compile again.
        if self._compiled and (self._uses_openvino or len(pixels) == self.batch_size):
            try:
                return self._compiled(pixels, view_names)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                log.warning("The compiled encoder failed (%s). Using the plain one.", first_line(error))
                self._compiled = None
        if self._may_use_bfloat16:
            return encode_images_quickly(self._float32_encoder, pixels, view_names)
        return self._fast_encoder.encode_images(pixels, view_names)


def _clamp_to_float16(values: torch.Tensor) -> torch.Tensor:
    """Clamps finite values to the range of float16, so that they stay finite there. The others stay as they are."""
    limit = torch.finfo(torch.float16).max
    return values.where(~values.isfinite(), values.clamp(-limit, limit))


def _concatenate(parts: Sequence[dict[str, torch.Tensor]]) -> VectorsByName:
    return {name: np.concatenate([part[name].numpy() for part in parts]) for name in parts[0]}


def _are_finite(vectors: VectorsByName) -> bool:
    return all(map(all_finite, vectors.values()))
