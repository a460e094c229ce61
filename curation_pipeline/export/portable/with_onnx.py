"""The reward under ONNX Runtime."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from curation_pipeline.core.errors import ConfigError
from curation_pipeline.export.portable.scoring import HEADS_GRAPH, Reward


class OnnxReward(Reward):
    def __init__(self, folder: Path, manifest: dict[str, Any], device: str) -> None:
        super().__init__(folder, manifest)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
        import onnxruntime

        kind, _, index = device.partition(":")
        if kind != "cpu" and (kind != "cuda" or "CUDAExecutionProvider" not in onnxruntime.get_available_providers()):
            raise ConfigError(f"ONNX Runtime cannot use '{device}' here. Choose cpu, or cuda with onnxruntime-gpu.")
        providers = [("CUDAExecutionProvider", {"device_id": int(index or 0)})] if kind == "cuda" else []
        self._sessions = {
            name: onnxruntime.InferenceSession(
                str(folder / f"{name}.onnx"), providers=[*providers, "CPUExecutionProvider"]
            )
            for name in manifest["graphs"]
        }

    def _run(self, sheets: Sequence[np.ndarray], prompts: Sequence[str | None]) -> np.ndarray:
        views: dict[str, np.ndarray] = {}
        for encoder, pixels in zip(self._encoders, sheets, strict=True):
            (tokens, weights), text = encoder.tokens(prompts), np.zeros((len(pixels), encoder.width), np.float32)
            if tokens:
                text = weights @ self._call(encoder.text_graph, tokens)[encoder.text_graph]
            views |= self._call(encoder.image_graph, {"pixels": pixels}) | {encoder.text_graph: text}
        return self._call(HEADS_GRAPH, views)["assessed"]

    def _call(self, graph: str, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        session = self._sessions[graph]
        found = session.run(None, {own.name: values[own.name] for own in session.get_inputs()})
        return dict(zip(self._manifest["graphs"][graph]["outputs"], found, strict=True))
