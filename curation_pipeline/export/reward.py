"""`curation export-reward`: writing a checkpoint as a Python package that needs nothing of this one.

The package holds the model as graphs for each *runtime* ("torch" or "onnx"), its tokenizers, a copy of the code in
`export/portable` with the few modules that this imports, and a *manifest*: a JSON file that tells that code the rest. A
*reward* is a loaded checkpoint, which scores one or more *aspects* (what is judged, such as quality). *Novelty* is how
unlike the training images an image is, and the *cautious* score is capped and lowered for it.
"""

import json
import keyword
import re
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from curation_pipeline.core.markdown import markdown_sentences, markdown_text
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.checkpoints import checkpoint_version
from curation_pipeline.core.store.layout import MODEL_CARD_FILE
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.info import with_encoder_suffix
from curation_pipeline.errors import ConfigError, EncoderError, first_line
from curation_pipeline.evaluation.caveats import verdict_and_caveats
from curation_pipeline.export.destination import new_destination
from curation_pipeline.export.portable.__main__ import import_folder
from curation_pipeline.export.portable.scoring import MANIFEST_FILE, TEXT_GRAPH, TOKENIZER_FOLDER
from curation_pipeline.export.reward_graphs import Graph, trace_reward, write_onnx, write_torch
from curation_pipeline.export.reward_tokenizers import libraries_for, write_tokenizer
from curation_pipeline.reward.heads.novelty import WHY_NO_NOVELTY
from curation_pipeline.reward.model import RewardModel, load_reward

_MANIFEST_FORMAT = 1
_PACKAGE_FOLDER = Path(__file__).parents[1]
# What `export/portable` imports from the rest of this package. All of it must run on Python 3.10.
_SHARED_MODULES = (
    "errors",
    "encoders/geometry",
    "encoders/phrases",
    "encoders/tensor_preprocessing",
    "feedback/texts",
    "images/file_checks",
    "images/pillow_decoding",
    "urls",
)
_GRAPH_WRITERS = {"torch": write_torch, "onnx": write_onnx}
_RUNTIME_REQUIREMENTS = {"torch": ["torch>=2.6", "safetensors"], "onnx": ["onnxruntime>=1.20"]}
# How far an exported score may be from the checkpoint's: this share of the scores' range, or at least this much.
_RELATIVE_TOLERANCE = 0.01
_ABSOLUTE_TOLERANCE = 1e-4
_TEST_PROMPTS = ("A red barn, at dusk", None, "a photo of 2 cats", "a scene")


def export_reward(checkpoint: Path, destination: Path, runtime: str | None = None) -> list[str]:
    """Writes a checkpoint as a package of its own, and returns sentences for the user.

    The folder appears only once it has been loaded, and has given the checkpoint's own scores.

    Args:
        checkpoint: The checkpoint's folder.
        destination: A new folder. Its name is what the user will import.
        runtime: "torch", "onnx" or "both". With None it is both, or torch alone if ONNX is not installed.
    """
    runtimes = _choose_runtimes(runtime)
    with new_destination(destination.absolute()) as folder:
        reward = load_reward(checkpoint, device="cpu")
        for encoder in reward.encoders:
            encoder.int8 = False  # the graphs are in floats, and are checked against floats
        folder.mkdir()
        graphs = _write_graphs(reward, folder, runtimes)
        manifest = {
            "format": _MANIFEST_FORMAT,
            "checkpoint": checkpoint_version(checkpoint),
            "runtimes": runtimes,
            "graphs": {name: {"inputs": graph.inputs, "outputs": graph.outputs} for name, graph in graphs.items()},
            "encoders": [
                _export_encoder_inputs(encoder, number, graphs, folder)
                for number, encoder in enumerate(reward.encoders)
            ],
            "why_no_novelty": WHY_NO_NOVELTY,
            "aspects": _describe_aspects(reward),
        }
        (folder / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        _copy_code(folder)
        caveats = _caveats(reward, checkpoint)
        _write_requirements(manifest, folder)
        _write_readme(reward, manifest, caveats, folder, package_name=destination.absolute().name)
        if (checkpoint / MODEL_CARD_FILE).is_file():
            shutil.copyfile(checkpoint / MODEL_CARD_FILE, folder / "MODEL_CARD.md")
        _require_same_scores(reward, folder, runtimes)

    sentences = [f"Wrote the checkpoint {manifest['checkpoint']} to {destination}, for {' and '.join(runtimes)}."]
    if runtime is None and "onnx" not in runtimes:
        sentences.append("For an ONNX form too, install curation-pipeline[onnx].")
    return [*sentences, *caveats, f"{destination / 'README.md'} says how to use it."]


def _choose_runtimes(requested: str | None) -> list[str]:
    """Returns the runtimes to export for, from the option `--runtime` and from what is installed.

    It raises ConfigError if ONNX is asked for and is not installed.
    """
    has_onnx = all(map(find_spec, ("onnx", "onnxruntime", "onnxscript")))
    if requested is None:
        requested = "both" if has_onnx else "torch"
    if requested in ("onnx", "both") and not has_onnx:
        raise ConfigError("The ONNX form needs the 'onnx' extra: install curation-pipeline[onnx].")
    return list(_GRAPH_WRITERS) if requested == "both" else [requested]


def _write_graphs(reward: RewardModel, folder: Path, runtimes: Sequence[str]) -> dict[str, Graph]:
    """Traces the reward, writes its graphs for each runtime, and returns them by name.

    It raises EncoderError if the model cannot be traced or written in that form.
    """
    try:
        graphs = trace_reward(reward)
        for runtime in runtimes:
            log.info("Writing the %s form", runtime)
            for name, graph in graphs.items():
                _GRAPH_WRITERS[runtime](graph, folder, name)
    except OSError:  # such as a full disk, which is not the encoder's fault
        raise
    except Exception as error:
        advice = "Try --runtime torch, or use 'curation serve'." if "onnx" in runtimes else "Use 'curation serve'."
        raise EncoderError(
            f"{reward.checkpoint.encoder.label} cannot be exported: {first_line(error)} {advice}"
        ) from error
    return graphs


def _export_encoder_inputs(encoder: Encoder, number: int, graph_names: Collection[str], folder: Path) -> dict[str, Any]:
    """Writes an encoder's tokenizer if prompts are read, and returns the manifest's entry on how it takes its inputs.

    `number` is its place among the reward's encoders. The names of its graphs and features end in the entry's `suffix`.
    """
    tokenizer_spec = None
    if with_encoder_suffix(TEXT_GRAPH, number) in graph_names:
        tokenizer_folder = folder / with_encoder_suffix(TOKENIZER_FOLDER, number)
        tokenizer_folder.mkdir()
        tokenizer_spec = write_tokenizer(encoder, tokenizer_folder)
    return {
        "suffix": with_encoder_suffix("", number),
        "framing": encoder.preprocessing.model_dump(exclude={"mean", "std"}),  # the graph normalises the pixels
        "tokenizer": tokenizer_spec,
        "phrases": encoder.info.phrases,
        "width": encoder.info.pooled_dim,
    }


def _describe_aspects(reward: RewardModel) -> dict[str, Any]:
    """Returns the manifest's entry for each aspect, whose `distances` are None if it has no novelty.

    They are quantiles of how far held-out images lie from the training images. Novelty is a percentile among them.
    """
    entries = {}
    for aspect in reward.aspects:
        novelty = reward.checkpoint.scoring_head(aspect).spec.novelty
        entries[aspect] = {"distances": novelty.distances if novelty else None}
    return entries


def _copy_code(folder: Path) -> None:
    """Copies `export/portable` and `_SHARED_MODULES` into the one folder, and makes their imports relative."""
    portable = (_PACKAGE_FOLDER / "export/portable").glob("*.py")
    shared = (_PACKAGE_FOLDER / f"{name}.py" for name in _SHARED_MODULES)
    for source in [*portable, *shared]:
        code = re.sub(r"from curation_pipeline[\w.]*(\.\w+) import", r"from \1 import", source.read_text("utf-8"))
        (folder / source.name).write_text(code, encoding="utf-8")


def _caveats(reward: RewardModel, checkpoint: Path) -> list[str]:
    """Returns what to know before training against the reward: how good each score is, and what it lacks."""
    sentences: list[str] = []
    for aspect in reward.aspects:
        sentences += verdict_and_caveats(reward.checkpoint, checkpoint, aspect)
    if lacking := [aspect for aspect in reward.aspects if not reward.checkpoint.scoring_head(aspect).spec.novelty]:
        sentences.append(f"There is no novelty for {', '.join(lacking)}. {WHY_NO_NOVELTY}")
    if reward.checkpoint.encoder.int8:
        sentences.append(
            "The checkpoint was trained on int8 features and this form computes in float32, so its scores differ a "
            "little. For the very same ones use 'curation serve', or train without compute.precision."
        )
    return list(dict.fromkeys(sentences))


def _write_requirements(manifest: dict[str, Any], folder: Path) -> None:
    """Writes a requirements file for each runtime, with the libraries that the images and the tokenizers need."""
    common = ["numpy", "pillow>=10.1"]
    for encoder in manifest["encoders"]:
        if encoder["tokenizer"]:
            common += libraries_for(encoder["tokenizer"])
    for runtime in manifest["runtimes"]:
        requirements = [*_RUNTIME_REQUIREMENTS[runtime], *dict.fromkeys(common)]
        (folder / f"requirements-{runtime}.txt").write_text("\n".join(requirements) + "\n", encoding="utf-8")


def _write_readme(
    reward: RewardModel, manifest: dict[str, Any], caveats: list[str], folder: Path, *, package_name: str
) -> None:
    """Writes the package's own instructions, with the caveats."""
    template_text = (_PACKAGE_FOLDER / "export/templates/README.md.jinja").read_text("utf-8")
    is_importable = package_name.isidentifier() and not keyword.iskeyword(package_name)
    text = jinja2.Template(template_text, trim_blocks=True).render(
        manifest,
        name=package_name if is_importable else None,
        encoder=markdown_text(reward.checkpoint.encoder.label),
        reads_prompts=any(encoder["tokenizer"] for encoder in manifest["encoders"]),
        aspects=", ".join(map(markdown_text, reward.aspects)),
        has_novelty=reward.checkpoint.scoring_head(reward.aspects[0]).spec.novelty is not None,
        caveats=markdown_sentences(caveats),
    )
    (folder / "README.md").write_text(text, encoding="utf-8")


def _require_same_scores(reward: RewardModel, folder: Path, runtimes: Sequence[str]) -> None:
    """Loads the written package under each runtime, and raises unless it scores a few pictures as the reward does."""
    pictures = list(_test_pictures())
    reward.always_float32 = True  # as the package is
    expected = reward.assess(pictures, _TEST_PROMPTS)
    with _temporarily_imported(folder) as package:
        for runtime in runtimes:
            exported = package.load(runtime)
            exported.batch_size = len(pictures) - 1  # a batch of one is tried too
            for aspect, assessment in exported.assess(pictures, _TEST_PROMPTS).items():
                differences = [assessment.score - expected[aspect].score]
                if assessment.cautious is not None:
                    differences.append(assessment.cautious - expected[aspect].cautious)
                largest_difference = np.abs(differences).max()
                score_range = np.ptp(reward.checkpoint.scoring_head(aspect).spec.quantiles or [0, 1])
                tolerance = max(_RELATIVE_TOLERANCE * score_range, _ABSOLUTE_TOLERANCE)
                if not largest_difference <= tolerance:  # written so, it also refuses NaN
                    raise EncoderError(
                        f"The {runtime} form is off by {largest_difference:.3g} for {aspect}, so nothing was written. "
                        "Try another --runtime, or use 'curation serve'."
                    )


@contextmanager
def _temporarily_imported(folder: Path) -> Iterator[ModuleType]:
    """Yields the package in the folder, and afterwards leaves no trace of it: no module loaded, and no bytecode."""
    name = f"_exported_{id(folder)}"
    try:
        yield import_folder(folder, name)
    finally:
        for module in list(sys.modules):
            if module.partition(".")[0] == name:
                del sys.modules[module]
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)


def _test_pictures() -> Iterator[Image.Image]:
    """Yields a picture of random colours for each test prompt. Each is finer and taller than the last."""
    rng = np.random.default_rng(0)
    for number in range(len(_TEST_PROMPTS)):
        side = 4 * 2**number
        coarse = Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8))
        yield coarse.resize((300, 200 + 50 * number), Image.Resampling.BICUBIC)
