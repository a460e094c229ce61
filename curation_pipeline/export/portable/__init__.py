"""An exported reward: `load()` returns a model that scores images. README.md says what it needs.

`curation export-reward` copies these files into a folder with the weights, where they run on Python 3.10 and later
without curation-pipeline. `scoring` has what the two runtimes share, `with_torch` and `with_onnx` run the model, and
`tokens` reads prompts.
"""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline.export.portable.scoring import MANIFEST_FILE

__all__ = ["ConfigError", "InputError", "load"]
_LIBRARY_OF_RUNTIME = {"torch": "torch", "onnx": "onnxruntime"}


def load(runtime: str | None = None, device: str = "cpu") -> Any:
    """Returns the reward in this folder, with the methods `score`, `novelty` and `assess`.

    Args:
        runtime: "torch", under which the reward can also be called on pixels and has gradients, or "onnx". By default
            it is the first of them that the reward was exported for, and that is installed.
        device: Where it runs, such as "cpu", "cuda" or "cuda:1".
    """
    folder = Path(__file__).parent
    manifest = json.loads((folder / MANIFEST_FILE).read_text(encoding="utf-8"))
    if runtime is not None and runtime not in manifest["runtimes"]:
        raise ConfigError(f"This reward was exported for {' and '.join(manifest['runtimes'])}, not for {runtime}.")
    acceptable = [runtime] if runtime else manifest["runtimes"]
    installed = [name for name in acceptable if find_spec(_LIBRARY_OF_RUNTIME[name])]
    if not installed:
        requirements = folder / f"requirements-{acceptable[-1]}.txt"
        raise ConfigError(f"Install what it needs first: pip install -r {requirements}")
    if installed[0] == "torch":
        from curation_pipeline.export.portable.with_torch import TorchReward

        return TorchReward(folder, manifest).to(device)
    from curation_pipeline.export.portable.with_onnx import OnnxReward

    return OnnxReward(folder, manifest, device)
