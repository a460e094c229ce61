"""`curation export-reward`: a checkpoint as a Python package that needs nothing of this one."""

import json
import keyword
import re
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from curation_pipeline.core.errors import ConfigError, EncoderError, first_line
from curation_pipeline.core.markdown import markdown_sentences, markdown_text
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.checkpoints import checkpoint_version
from curation_pipeline.core.store.layout import MODEL_CARD_FILE
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.info import with_encoder_suffix
from curation_pipeline.evaluation.caveats import verdict_and_caveats
from curation_pipeline.export.destination import new_destination
from curation_pipeline.export.portable.__main__ import import_folder
from curation_pipeline.export.portable.scoring import MANIFEST, TEXT_GRAPH, TOKENIZER_FOLDER
from curation_pipeline.export.reward_graphs import trace_reward, write_onnx, write_torch
from curation_pipeline.export.reward_tokenizers import libraries_for, write_tokenizer
from curation_pipeline.reward.heads.novelty import WHY_NO_NOVELTY
from curation_pipeline.reward.model import RewardModel, load_reward

EXPORT_FORMAT = 1
_PACKAGE = Path(__file__).parents[1]
_SHARED = (
    "core/errors",
    "encoders/geometry",
    "encoders/phrases",
    "encoders/tensor_preprocessing",
    "feedback/texts",
    "images/file_checks",
    "images/pillow_decoding",
    "core/urls",
)
_WRITERS = {"torch": write_torch, "onnx": write_onnx}
_LIBRARIES = {"torch": ["torch>=2.6", "safetensors"], "onnx": ["onnxruntime>=1.20"]}
_TOLERANCE = 0.01  # of the range of the scores
_PROMPTS = ("A red barn, at dusk", None, "a photo of 2 cats", "a scene")


def export_reward(checkpoint: Path, destination: Path, runtime: str | None = None) -> list[str]:
    """The folder appears only once it has given the checkpoint's own scores. Returns what to tell the user."""
    has_onnx = all(map(find_spec, ("onnx", "onnxruntime", "onnxscript")))
    if runtime in ("onnx", "both") and not has_onnx:
        raise ConfigError("The ONNX form needs the 'onnx' extra: install curation-pipeline[onnx].")
    runtimes = list(_WRITERS) if runtime == "both" or (runtime is None and has_onnx) else [runtime or "torch"]
    with new_destination(destination.absolute()) as folder:
        reward = load_reward(checkpoint, device="cpu")
        for encoder in reward.encoders:
            encoder.int8 = False  # the graphs are in floats, and are checked against floats
        folder.mkdir()
        manifest = {"format": EXPORT_FORMAT, "checkpoint": checkpoint_version(checkpoint), "runtimes": runtimes}
        manifest |= _write_graphs(reward, folder, runtimes) | _described(reward)
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        _write_code(folder)
        to_know = _cautions(reward, checkpoint)
        _write_instructions(reward, manifest, to_know, folder, destination.absolute().name)
        if (checkpoint / MODEL_CARD_FILE).is_file():
            shutil.copyfile(checkpoint / MODEL_CARD_FILE, folder / "MODEL_CARD.md")
        _require_same_scores(reward, folder, runtimes)
    said = [f"Wrote the checkpoint {manifest['checkpoint']} to {destination}, for {' and '.join(runtimes)}."]
    said += ["For an ONNX form too, install curation-pipeline[onnx]."] * (runtime is None and not has_onnx)
    return [*said, *to_know, f"{destination / 'README.md'} says how to use it."]


def _cautions(reward: RewardModel, checkpoint: Path) -> list[str]:
    found = [text for aspect in reward.aspects for text in verdict_and_caveats(reward.checkpoint, checkpoint, aspect)]
    if lacking := [aspect for aspect in reward.aspects if not reward.checkpoint.scoring_head(aspect).spec.novelty]:
        found.append(f"There is no novelty for {', '.join(lacking)}. {WHY_NO_NOVELTY}")
    if reward.checkpoint.encoder.int8:
        found.append(
            "The checkpoint was trained on int8 features and this form computes in float32, so its scores differ a "
            "little. For the very same ones use 'curation serve', or train without compute.precision."
        )
    return list(dict.fromkeys(found))


def _write_graphs(reward: RewardModel, folder: Path, runtimes: Sequence[str]) -> dict[str, Any]:
    try:
        graphs = trace_reward(reward)
        for runtime in runtimes:
            log.info("Writing the %s form", runtime)
            for name, graph in graphs.items():
                _WRITERS[runtime](graph, folder, name)
    except OSError:
        raise
    except Exception as error:
        other = "Try --runtime torch, or use" if "onnx" in runtimes else "Use"
        raise EncoderError(
            f"{reward.checkpoint.encoder.label} cannot be exported: {first_line(error)} {other} 'curation serve'."
        ) from error
    return {
        "graphs": {name: {"inputs": graph.inputs, "outputs": graph.outputs} for name, graph in graphs.items()},
        "encoders": [_write_inputs(own, number, graphs, folder) for number, own in enumerate(reward.encoders)],
    }


def _write_inputs(encoder: Encoder, number: int, graphs: Collection[str], folder: Path) -> dict[str, Any]:
    """How an encoder takes images and prompts. Its graphs' and views' names end in its `suffix`."""
    tokenizer, place = None, folder / with_encoder_suffix(TOKENIZER_FOLDER, number)
    if with_encoder_suffix(TEXT_GRAPH, number) in graphs:
        place.mkdir()
        tokenizer = write_tokenizer(encoder, place)
    framing = encoder.preprocessing.model_dump(exclude={"mean", "std"})
    return {
        "suffix": with_encoder_suffix("", number),
        "framing": framing,
        "tokenizer": tokenizer,
        "phrases": encoder.info.phrases,
        "width": encoder.info.pooled_dim,
    }


def _described(reward: RewardModel) -> dict[str, Any]:
    specs = [reward.checkpoint.scoring_head(aspect).spec for aspect in reward.aspects]
    return {
        "why_no_novelty": WHY_NO_NOVELTY,
        "aspects": {spec.aspect: {"distances": spec.novelty and spec.novelty.distances} for spec in specs},
    }


def _write_code(folder: Path) -> None:
    """The very files that this package runs, side by side in one folder."""
    for source in [*(_PACKAGE / "export/portable").glob("*.py"), *(_PACKAGE / f"{name}.py" for name in _SHARED)]:
        code = re.sub(r"from curation_pipeline[\w.]*(\.\w+) import", r"from \1 import", source.read_text("utf-8"))
        (folder / source.name).write_text(code, encoding="utf-8")


def _write_instructions(
    reward: RewardModel, manifest: dict[str, Any], to_know: list[str], folder: Path, name: str
) -> None:
    tokenizers = [own["tokenizer"] for own in manifest["encoders"] if own["tokenizer"]]
    helpers = dict.fromkeys(["numpy", "pillow>=10.1", *(name for own in tokenizers for name in libraries_for(own))])
    for runtime in manifest["runtimes"]:
        (folder / f"requirements-{runtime}.txt").write_text("\n".join([*_LIBRARIES[runtime], *helpers, ""]))
    template = jinja2.Template((_PACKAGE / "export/templates/README.md.jinja").read_text("utf-8"), trim_blocks=True)
    text = template.render(
        manifest,
        name=name if name.isidentifier() and not keyword.iskeyword(name) else None,
        encoder=markdown_text(reward.checkpoint.encoder.label),
        tokenizer=bool(tokenizers),
        aspects=", ".join(map(markdown_text, reward.aspects)),
        has_novelty=reward.checkpoint.scoring_head(reward.aspects[0]).spec.novelty is not None,
        cautions=markdown_sentences(to_know),
    )
    (folder / "README.md").write_text(text, encoding="utf-8")


def _require_same_scores(reward: RewardModel, folder: Path, runtimes: Sequence[str]) -> None:
    pictures = list(_made_up_pictures())
    wanted, name = reward.assess(pictures, _PROMPTS), f"_exported_{id(folder)}"
    try:
        package = import_folder(folder, name)
        for runtime in runtimes:
            exported = package.load(runtime)
            exported.batch_size = len(pictures) - 1  # a batch of one is tried too
            for aspect, found in exported.assess(pictures, _PROMPTS).items():
                span = np.ptp(reward.checkpoint.scoring_head(aspect).spec.quantiles or [0, 1])
                gaps = [np.abs(a - b).max() for a, b in zip(found[:2], wanted[aspect], strict=False) if a is not None]
                if not np.max(gaps) <= max(_TOLERANCE * span, 1e-4):
                    raise EncoderError(
                        f"The {runtime} form is off by {np.max(gaps):.3g} for {aspect}, so nothing was written. "
                        "Try another --runtime, or use 'curation serve'."
                    )
    finally:
        for module in [module for module in sys.modules if module.partition(".")[0] == name]:
            del sys.modules[module]
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)


def _made_up_pictures() -> Iterator[Image.Image]:
    rng = np.random.default_rng(0)
    for number in range(len(_PROMPTS)):
        coarse = Image.fromarray(rng.integers(0, 256, (4 << number, 4 << number, 3), np.uint8))
        yield coarse.resize((300, 200 + 50 * number), Image.Resampling.BICUBIC)
