"""The image tower on OpenVINO, for CPUs: in floats, or with its linear layers in int8."""

import copy
import sys
import threading
import warnings
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
import torch

from curation_pipeline.core.errors import ConfigError, EncoderError, first_line
from curation_pipeline.core.progress import log
from curation_pipeline.encoders.base import Encoder

# Activations are scaled on the fly, so many channels of one token at a time. So no image depends on its batch or on
# calibration data. Smaller groups are slower, and scales that are fixed beforehand lose far more.
_ACTIVATION_GROUP = 128
_CONVERTING = threading.Lock()


def has_vnni() -> bool:
    """Without these x86 instructions OpenVINO widens the bytes again, and multiplies in floats."""
    if not hasattr(torch.cpu, "get_capabilities"):  # an older torch knows only the AVX-512 kind
        return torch.cpu._is_vnni_supported()
    return any(torch.cpu.get_capabilities().get(kind) for kind in ("avx_vnni", "avx512_vnni"))


class _Views(torch.nn.Module):
    def __init__(self, encoder: Encoder, names: tuple[str, ...]) -> None:
        super().__init__()
        self.encoder, self._names = encoder, names

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        views = self.encoder.encode_images(pixels, self._names)
        return tuple(views[name] for name in self._names)


class OpenVinoTower:
    """Called as `Encoder.encode_images` is, from any thread. The model is converted once for each set of views."""

    def __init__(self, encoder: Encoder, precision: Literal["f32", "bf16", "int8"]) -> None:
        _require_openvino("An encoder in int8" if precision == "int8" else "compute.runtime: openvino")
        if precision == "int8" and not has_vnni():
            log.warning("int8 may be slower than float32 here: its speed needs a CPU with VNNI, and none was found.")
        self._encoder, self._precision = encoder, precision
        self._models: dict[tuple[str, ...], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_models": {}}  # they cannot be copied, and are made again

    def __call__(self, pixels: torch.Tensor, views: Collection[str]) -> dict[str, torch.Tensor]:
        names = tuple(sorted(views))
        with _CONVERTING:
            if names not in self._models:
                self._models[names] = self._convert(names)
        outputs = self._models[names].create_infer_request().infer(pixels.detach().cpu().contiguous().numpy())
        return {name: torch.from_numpy(outputs[index]).to(pixels.device) for index, name in enumerate(names)}

    def _convert(self, names: tuple[str, ...]) -> Any:
        import openvino

        encoder = self._encoder if self._encoder.device.type == "cpu" else copy.deepcopy(self._encoder).cpu()
        example = torch.zeros(2, 3, *encoder.preprocessing.sheet_size)
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if self._precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        }
        try:
            with warnings.catch_warnings(action="ignore"), torch.autocast("cpu", enabled=False), torch.no_grad():
                model = openvino.convert_model(
                    _Views(encoder, names).eval(), example_input=example, input=[-1, *example.shape[1:]]
                )
            if self._precision == "int8":
                _round_weights(model)
                options["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = _ACTIVATION_GROUP
            return openvino.Core().compile_model(model, "CPU", options)
        except Exception as error:
            raise EncoderError(
                f"OpenVINO cannot run '{encoder.info.name}': {first_line(error)} "
                "Leave out compute.precision and compute.runtime."
            ) from error


def int8_tower(encoder: Encoder) -> OpenVinoTower:
    """Kept with the encoder, since converting takes seconds."""
    if "_int8_tower" not in vars(encoder):
        vars(encoder).setdefault("_int8_tower", OpenVinoTower(encoder, "int8"))  # the first thread's is kept
    return vars(encoder)["_int8_tower"]


def _round_weights(model: Any) -> None:
    """Gives each linear layer bytes, with a scale and a zero for each row, in the form that OpenVINO's kernels take."""
    from openvino import opset13 as ops

    for product in model.get_ordered_ops():
        if product.get_type_name() != "MatMul":
            continue
        source = product.input_value(1).get_node()
        if source.get_type_name() != "Constant" or source.data.ndim != 2:
            continue
        weights, inputs = source.data, int(product.get_attributes()["transpose_b"])
        low, high = weights.min(inputs, keepdims=True, initial=0), weights.max(inputs, keepdims=True, initial=0)
        scale = np.maximum((high - low) / 255, np.finfo(np.float32).tiny)
        zero = np.round(-low / scale)
        levels = np.clip(np.round(weights / scale) + zero, 0, 255)
        widened = (ops.convert(ops.constant(own.astype(np.uint8)), np.float32) for own in (levels, zero))
        product.input(1).replace_source_output(ops.multiply(ops.subtract(*widened), ops.constant(scale)).output(0))


def _require_openvino(needed_by: str) -> None:
    # Its converter reports usage to its makers, unless this module cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        import openvino  # noqa: F401
    except ImportError:
        raise ConfigError(f"{needed_by} needs the 'openvino' extra: install curation-pipeline[openvino].") from None
