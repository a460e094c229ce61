"""Running the image tower on a device: in half precision, compiled if that pays, and within the device's memory."""

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.memory import is_out_of_memory
from curation_pipeline.core.errors import EncoderError, first_line
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.vectors import all_finite
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.info import PATCHES
from curation_pipeline.encoders.openvino_runtime import OpenVinoTower, int8_tower

Vectors = dict[str, np.ndarray]
NOT_FINITE = "The encoder gives values that are not finite, even in float32. Check its weights."
_SECONDS_THAT_REPAY_COMPILING = 300  # it takes about a minute, and saves up to a third
_BATCHES_TIMED = 16


class ImageTowerRunner:
    """`start` returns a function that waits for the result, so that the next batch can be queued behind this one."""

    def __init__(self, encoder: Encoder, accelerator: Accelerator) -> None:
        self._encoder, self._accelerator = encoder, accelerator
        # Half-precision weights are much quicker than autocast, which keeps the activations between layers in float32.
        self._model = copy.deepcopy(encoder).half() if accelerator.dtype == torch.float16 else encoder
        self._compiled: Callable[..., dict[str, torch.Tensor]] | None = None
        self._may_compile = False if accelerator.settings.exact else accelerator.settings.compile
        self._int8 = int8_tower(encoder) if encoder.int8 else None
        self._any_size = accelerator.settings.runtime == "openvino" and encoder.device.type == "cpu"
        if self._any_size:
            self._compiled = OpenVinoTower(encoder, "bf16" if accelerator.dtype == torch.bfloat16 else "f32")
        if self._any_size or self._int8:
            self._may_compile = False
        self._started: list[float] = []
        self.batch_size = accelerator.batch_size

    def expect(self, images_left: int) -> None:
        """Call before each batch. Compiles once the job is seen to be long."""
        if self._may_compile == "auto":
            self._started = [*self._started[-_BATCHES_TIMED:], time.monotonic()]
            if len(self._started) <= _BATCHES_TIMED or self._encoder.device.type != "cuda":
                return
            seconds = float(np.median(np.diff(self._started))) * images_left / self._accelerator.batch_size
            if seconds < _SECONDS_THAT_REPAY_COMPILING:
                return
        if self._may_compile:
            log.info("Compiling the encoder")
            self._compiled, self._may_compile = torch.compile(self._model.encode_images, dynamic=False), False

    def start(self, pixels: torch.Tensor, names: Sequence[str], *, mirrored: bool = False) -> Callable[[], Vectors]:
        """`pixels` are uint8. The result is float16."""
        parts = self._launch(pixels, names, mirrored, plain=False)
        done = (
            torch.cuda.current_stream(pixels.device).record_event(torch.cuda.Event(blocking=True))
            if pixels.is_cuda
            else None
        )

        def result() -> Vectors:
            if done:
                done.synchronize()
            vectors = _gathered(parts)
            if not all(map(all_finite, vectors.values())):
                parts_again = self._launch(pixels, names, mirrored, plain=True)
                if not all(map(all_finite, (vectors := _gathered(parts_again)).values())):
                    raise EncoderError(NOT_FINITE)
            return vectors

        return result

    def _launch(
        self, pixels: torch.Tensor, names: Sequence[str], mirrored: bool, *, plain: bool
    ) -> list[dict[str, torch.Tensor]]:
        while True:
            try:
                return [self._forward(part, tuple(names), mirrored, plain) for part in pixels.split(self.batch_size)]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if min(self.batch_size, len(pixels)) == 1:
                    raise EncoderError(
                        "The device runs out of memory with one image. Free it, or choose a smaller encoder."
                    ) from None
            self.batch_size, self._compiled = min(self.batch_size, len(pixels)) // 2, None
            log.warning("The device ran out of memory. Going on with batches of %d.", self.batch_size)

    @torch.no_grad()
    def _forward(
        self, pixels: torch.Tensor, names: tuple[str, ...], mirrored: bool, plain: bool
    ) -> dict[str, torch.Tensor]:
        pixels = (pixels.flip(-1) if mirrored else pixels).float() / 255
        mixed = self._accelerator.dtype == torch.bfloat16 and not plain
        with self._accelerator.autocast() if mixed else nullcontext():
            vectors = self._encoder.encode_images(pixels, names) if plain else self._fast(pixels, names)
        if mirrored and PATCHES in vectors:
            vectors[PATCHES] = vectors[PATCHES].flip(2)  # back in place, so that one mask serves both views
        if plain:  # what is finite in float32 is to stay so
            limit = torch.finfo(torch.float16).max
            vectors = {
                name: values.where(~values.isfinite(), values.clamp(-limit, limit)) for name, values in vectors.items()
            }
        return {name: vectors[name].half().to("cpu", non_blocking=pixels.is_cuda and not plain) for name in names}

    def _fast(self, pixels: torch.Tensor, names: tuple[str, ...]) -> dict[str, torch.Tensor]:
        if self._int8:  # its vectors have a key of their own, so nothing may stand in for it
            return self._int8(pixels, names)
        if self._compiled and (self._any_size or len(pixels) == self.batch_size):
            try:
                return self._compiled(pixels, names)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                log.warning("The compiled encoder failed (%s). Using the plain one.", first_line(error))
                self._compiled = None
        return self._model.encode_images(pixels, names)


def _gathered(parts: Sequence[dict[str, torch.Tensor]]) -> Vectors:
    return {name: np.concatenate([part[name].numpy() for part in parts]) for name in parts[0]}
