"""Running an encoder's image tower by the quickest faithful path that this CPU has.

The *image tower* is the half of an encoder that takes images. A *view* is one kind of vector that an encoder gives,
such as an image's pooled vector or a summary of its middle layers. *Faithful* vectors are close enough to those in
float32 to share their cache.
"""

import os
import weakref
from collections.abc import Collection
from functools import cache

import torch

from curation_pipeline.core.compute.memory import is_out_of_memory
from curation_pipeline.core.progress import log
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.bfloat16_products import Bfloat16Products
from curation_pipeline.encoders.info import PATCHES
from curation_pipeline.errors import first_line

# Values of the variable ONEDNN_MAX_CPU_ISA under which oneDNN still takes bfloat16, but without its quick instructions.
_LIMITS_BELOW_BFLOAT16 = ("AVX512_CORE", "AVX512_CORE_VNNI")
_LIMITS_BELOW_AMX = (*_LIMITS_BELOW_BFLOAT16, "AVX512_CORE_BF16", "AVX512_CORE_FP16")

_encoders_that_need_float32: weakref.WeakSet[Encoder] = weakref.WeakSet()


@cache
def has_quick_bfloat16() -> bool:
    """Whether this CPU multiplies matrices much quicker in bfloat16 than in float32.

    That is so for Intel's with AMX, and for AMD's with AVX-512 BF16. Intel's gain little or nothing from the latter,
    and no ARM CPU has been measured. It goes by the CPU's features and not by a timed trial, so that a machine gives
    the same vectors however busy it is.
    """
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if torch.cpu._is_amx_tile_supported():
        return limit not in _LIMITS_BELOW_AMX and torch.cpu._init_amx()  # the system has to allow its use
    return limit not in _LIMITS_BELOW_BFLOAT16 and torch.cpu._is_avx512_bf16_supported() and _may_be_amd()


def _may_be_amd() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # an older torch cannot tell
        return True
    return bool(torch.cpu.get_capabilities().get("sse4a"))  # which no Intel CPU has


@torch.no_grad()
def encode_images_quickly(encoder: Encoder, pixels: torch.Tensor, views: Collection[str]) -> dict[str, torch.Tensor]:
    """Returns what `encoder.encode_images` does, without gradients, and in bfloat16 where that is quick and faithful.

    An encoder that fails in bfloat16 is run in float32 from then on, with a warning.

    Args:
        encoder: On any device. Only one that is in float32 on a CPU is sped up.
        pixels: Float [n, 3, height, width] in 0..1.
        views: The names of the wanted views.
    """
    if not _suits_bfloat16(encoder, views):
        return encoder.encode_images(pixels, views)
    try:
        with Bfloat16Products():
            vectors = encoder.encode_images(pixels, views)
        if _are_finite(vectors):
            return vectors
        fault = "its values are not finite"
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        fault = first_line(error)

    vectors = encoder.encode_images(pixels, views)
    if _are_finite(vectors):  # otherwise bfloat16 was not the cause
        log.warning("The encoder failed in bfloat16 (%s). Using float32, which is slower.", fault)
        _encoders_that_need_float32.add(encoder)
    return vectors


def _are_finite(vectors: dict[str, torch.Tensor]) -> bool:
    return all(values.isfinite().all() for values in vectors.values())


def _suits_bfloat16(encoder: Encoder, views: Collection[str]) -> bool:
    # The other views are averages over the image. A patch's token stands alone, and rounding moves a few of them far.
    if PATCHES in views or encoder in _encoders_that_need_float32:
        return False
    computes_in_float32 = encoder.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return encoder.device.type == "cpu" and computes_in_float32 and has_quick_bfloat16()
