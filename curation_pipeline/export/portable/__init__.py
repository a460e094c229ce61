"""An exported reward. It runs on Python 3.10 and later, and README.md says what it needs."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from curation_pipeline.core.errors import ConfigError, InputError
from curation_pipeline.export.portable.scoring import MANIFEST

__all__ = ["ConfigError", "InputError", "load"]
_LIBRARIES = {"torch": "torch", "onnx": "onnxruntime"}


def load(runtime: str | None = None, device: str = "cpu") -> Any:
    """`runtime` is "torch", which has gradients, or "onnx". Default: the first of them that is installed."""
    folder = Path(__file__).parent
    manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    if runtime is not None and runtime not in manifest["runtimes"]:
        raise ConfigError(f"This reward was exported for {' and '.join(manifest['runtimes'])}, not for {runtime}.")
    wanted = [runtime] if runtime else manifest["runtimes"]
    if not (installed := [name for name in wanted if find_spec(_LIBRARIES[name])]):
        raise ConfigError(f"Install what it needs first: pip install -r {folder / f'requirements-{wanted[-1]}.txt'}")
    if installed[0] == "torch":
        from curation_pipeline.export.portable.with_torch import TorchReward

        return TorchReward(folder, manifest).to(device)
    from curation_pipeline.export.portable.with_onnx import OnnxReward

    return OnnxReward(folder, manifest, device)
