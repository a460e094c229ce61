"""An exported reward under ONNX Runtime, which needs no torch and gives no gradients.

The reward is a graph for each encoder's image tower and text tower, and one for the *heads*, which turn their vectors
into a score for each *aspect* (what is judged, such as quality). The *manifest* is the JSON file that lists the graphs.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from curation_pipeline.errors import ConfigError
from curation_pipeline.export.portable.scoring import HEADS_GRAPH, Reward

_CUDA_PROVIDER = "CUDAExecutionProvider"
_THREADS_FOR_ALL_CORES = 0


class OnnxReward(Reward):
    """Scores images by running the exported graphs in ONNX Runtime."""

    def __init__(self, folder: Path, manifest: dict[str, Any], device: str) -> None:
        """Opens a session for each graph in the folder, on "cpu", or on "cuda" with any number, as in "cuda:1"."""
        super().__init__(folder, manifest)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
        import onnxruntime

        device_type, _, device_number = device.partition(":")
        providers: list[Any] = ["CPUExecutionProvider"]
        if device_type == "cuda" and _CUDA_PROVIDER in onnxruntime.get_available_providers():
            providers.insert(0, (_CUDA_PROVIDER, {"device_id": int(device_number or 0)}))
        elif device_type != "cpu":
            raise ConfigError(f"ONNX Runtime cannot use '{device}' here. Choose cpu, or cuda with onnxruntime-gpu.")
        options = onnxruntime.SessionOptions()
        # Each graph has threads of its own, which by default keep the cores busy for long while they wait for work.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
        threads = os.environ.get("OMP_NUM_THREADS", "")  # which torch and NumPy follow too
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else _THREADS_FOR_ALL_CORES
        self._sessions = {
            name: onnxruntime.InferenceSession(str(folder / f"{name}.onnx"), options, providers=providers)
            for name in manifest["graphs"]
        }
        # Where CUDA cannot start, ONNX Runtime prints why and goes on with the CPU.
        if device_type == "cuda" and _CUDA_PROVIDER not in self._sessions[HEADS_GRAPH].get_providers():
            raise ConfigError(f"ONNX Runtime cannot start '{device}'. Check the NVIDIA driver, or choose cpu.")

    def _run_batch(self, pixels_by_encoder: Sequence[np.ndarray], prompts: Sequence[str | None]) -> np.ndarray:
        """Returns what the heads give, float [n, aspects, 3], from each encoder's pixels [n, 3, height, width].

        The three are the plain score, the cautious score, and the distance from the training images.
        """
        features: dict[str, np.ndarray] = {}
        for preprocessor, pixels in zip(self._preprocessors, pixels_by_encoder, strict=True):
            tokens, text_weights = preprocessor.tokenize(prompts)
            if tokens:
                text_vectors = self._run_graph(preprocessor.text_graph, tokens)[preprocessor.text_graph]
                prompt_vectors = text_weights @ text_vectors
            else:
                prompt_vectors = np.zeros((len(pixels), preprocessor.text_width), np.float32)
            features |= self._run_graph(preprocessor.image_graph, {"pixels": pixels})
            features[preprocessor.text_graph] = prompt_vectors
        return self._run_graph(HEADS_GRAPH, features)["assessed"]

    def _run_graph(self, name: str, available: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Runs a graph on those of the `available` arrays that it takes, and returns its outputs by name."""
        session = self._sessions[name]
        inputs = {needed.name: available[needed.name] for needed in session.get_inputs()}
        return dict(zip(self._manifest["graphs"][name]["outputs"], session.run(None, inputs), strict=True))
