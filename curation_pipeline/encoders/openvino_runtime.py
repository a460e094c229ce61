"""Running an encoder's image tower with OpenVINO, on a CPU: in floats, or with its linear layers in int8.

The *image tower* is the half of an encoder that takes images. A *view* is one kind of vector that an encoder gives,
such as an image's pooled vector or a summary of its middle layers.
"""

import copy
import functools
import sys
import threading
import warnings
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
import torch

from curation_pipeline.core.progress import log
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.errors import ConfigError, EncoderError, first_line

# Activations are quantised on the fly, in groups of this many channels of one token. So no image's vector depends on
# its batch or on calibration data. Smaller groups are slower, and scales that are fixed beforehand lose far more.
_ACTIVATION_GROUP_SIZE = 128
_CONVERSION_LOCK = threading.Lock()


def has_vnni() -> bool:
    """Whether the CPU has x86's VNNI instructions. Without them OpenVINO widens int8 and multiplies in floats."""
    if not hasattr(torch.cpu, "get_capabilities"):  # an older torch knows only the AVX-512 kind
        return torch.cpu._is_vnni_supported()
    return any(torch.cpu.get_capabilities().get(kind) for kind in ("avx_vnni", "avx512_vnni"))


class _FixedViews(torch.nn.Module):
    """An encoder as a module that can be traced: pixels go in, and a fixed tuple of views comes out."""

    def __init__(self, encoder: Encoder, view_names: tuple[str, ...]) -> None:
        super().__init__()
        self.encoder = encoder
        self._view_names = view_names

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Returns the views of float pixels [n, 3, height, width], in the order of their names."""
        views = self.encoder.encode_images(pixels, self._view_names)
        return tuple(views[name] for name in self._view_names)


class OpenVinoTower:
    """A stand-in for `Encoder.encode_images` that runs on OpenVINO, and may be called from any thread.

    The model is converted once for each set of views that is asked for, which takes seconds.
    """

    def __init__(self, encoder: Encoder, precision: Literal["f32", "bf16", "int8"]) -> None:
        _require_openvino("An encoder in int8" if precision == "int8" else "compute.runtime: openvino")
        if precision == "int8" and not has_vnni():
            log.warning("int8 may be slower than float32 here: its speed needs a CPU with VNNI, and none was found.")
        self._encoder = encoder
        self._precision = precision
        self._models: dict[tuple[str, ...], Any] = {}  # by the sorted names of their views

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the converted models, which cannot be copied. A copy converts them again."""
        return vars(self) | {"_models": {}}

    def __call__(self, pixels: torch.Tensor, views: Collection[str]) -> dict[str, torch.Tensor]:
        """Returns the named views of float pixels [n, 3, height, width] in 0..1, on the pixels' device.

        Each is a tensor [n, ...] under its name. Raises EncoderError if OpenVINO cannot convert the model.
        """
        view_names = tuple(sorted(views))
        with _CONVERSION_LOCK:
            if view_names not in self._models:
                self._models[view_names] = self._convert(view_names)
        request = self._models[view_names].create_infer_request()
        outputs = request.infer(pixels.detach().cpu().contiguous().numpy())
        return {name: torch.from_numpy(outputs[index]).to(pixels.device) for index, name in enumerate(view_names)}

    def _convert(self, view_names: tuple[str, ...]) -> Any:
        """Returns a compiled OpenVINO model that gives these views, for batches of any size."""
        import openvino

        encoder = self._encoder if self._encoder.device.type == "cpu" else copy.deepcopy(self._encoder).cpu()
        example = torch.zeros(2, 3, *encoder.preprocessing.sheet_size)
        shape_of_any_batch = [-1, *example.shape[1:]]
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if self._precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        }
        try:
            with warnings.catch_warnings(action="ignore"), torch.autocast("cpu", enabled=False), torch.no_grad():
                module = _FixedViews(encoder, view_names).eval()
                model = openvino.convert_model(module, example_input=example, input=shape_of_any_batch)
            if self._precision == "int8":
                _quantise_linear_layers(model)
                options["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = _ACTIVATION_GROUP_SIZE
            return _shared_core().compile_model(model, "CPU", options)
        except Exception as error:
            raise EncoderError(
                f"OpenVINO cannot run '{encoder.info.name}': {first_line(error)} "
                "Leave out compute.precision and compute.runtime."
            ) from error


def int8_tower(encoder: Encoder) -> OpenVinoTower:
    """Returns the encoder's image tower in int8. It is kept on the encoder, since converting takes seconds."""
    attributes = vars(encoder)
    if "_int8_tower" not in attributes:
        attributes.setdefault("_int8_tower", OpenVinoTower(encoder, "int8"))  # of two threads, the first one's is kept
    return attributes["_int8_tower"]


@functools.cache
def _shared_core() -> Any:
    """Returns this process's one `openvino.Core`, which is never freed.

    On Linux, each core gives its thread a new stack for signal handlers, and unmaps it when the core is freed. If two
    are freed out of order, or by another thread, the next signal, such as Ctrl-C, ends in a segmentation fault.
    """
    import openvino

    return openvino.Core()


def _quantise_linear_layers(model: Any) -> None:
    """Replaces the weights of each linear layer of an OpenVINO model by bytes, with a scale and zero point per output.

    The graph then computes `(bytes - zero point) * scale`, which is the pattern that OpenVINO's int8 kernels take.
    """
    from openvino import opset13 as ops

    for node in model.get_ordered_ops():
        if node.get_type_name() != "MatMul":
            continue
        weight_node = node.input_value(1).get_node()
        if weight_node.get_type_name() != "Constant" or weight_node.data.ndim != 2:
            continue
        weights = weight_node.data
        input_axis = 1 if node.get_attributes()["transpose_b"] else 0
        lowest = weights.min(input_axis, keepdims=True, initial=0)
        highest = weights.max(input_axis, keepdims=True, initial=0)
        scale = np.maximum((highest - lowest) / 255, np.finfo(np.float32).tiny)
        zero_point = np.round(-lowest / scale)
        levels = np.clip(np.round(weights / scale) + zero_point, 0, 255)

        levels_node = ops.convert(ops.constant(levels.astype(np.uint8)), np.float32)
        zero_point_node = ops.convert(ops.constant(zero_point.astype(np.uint8)), np.float32)
        dequantised = ops.multiply(ops.subtract(levels_node, zero_point_node), ops.constant(scale))
        node.input(1).replace_source_output(dequantised.output(0))


def _require_openvino(needed_by: str) -> None:
    """Imports OpenVINO with its telemetry off, or raises an error that says what needs it."""
    # Its converter reports usage to its makers, unless this module cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        import openvino  # noqa: F401
    except ImportError:
        raise ConfigError(f"{needed_by} needs the 'openvino' extra: install curation-pipeline[openvino].") from None
