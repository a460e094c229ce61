"""A reward as graphs of plain operations, for the image, the prompt and the heads, in each runtime's files."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import fx
from torch.export import Dim, ExportedProgram

from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.info import TEXT, split_encoder_suffix, with_encoder_suffix
from curation_pipeline.export.portable.scoring import HEADS_GRAPH, IMAGE_GRAPH, TEXT_GRAPH
from curation_pipeline.reward.model import RewardModel, assess_views, rounded_like_cache

Tensors = dict[str, torch.Tensor]
_EXAMPLES = 3  # a batch of one would be taken for a constant


class Graph(NamedTuple):
    program: ExportedProgram
    inputs: list[str]
    outputs: list[str]


class _Part(torch.nn.Module):
    def __init__(self, owner: torch.nn.Module, function: Callable[[Tensors], Tensors], names: Sequence[str]) -> None:
        super().__init__()
        self.owner, self._function, self._names = owner, function, names

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._function(dict(zip(self._names, inputs, strict=True))).values())


def trace_reward(reward: RewardModel) -> dict[str, Graph]:
    """Each encoder has a graph for the image, and one for the prompt if a head reads that."""
    heads = [reward.checkpoint.scoring_head(aspect) for aspect in reward.aspects]
    needed = {*reward.checkpoint.encoder.image_views, *(view for head in heads for view in head.features.layout.views)}
    graphs, views = dict[str, Graph](), Tensors()
    for number, encoder in enumerate(reward.encoders):
        names = {name for name, member in map(split_encoder_suffix, needed) if member == number}
        parts = {IMAGE_GRAPH: {"pixels": torch.zeros(_EXAMPLES, 3, *encoder.preprocessing.sheet_size)}}
        if TEXT in names:
            parts[TEXT_GRAPH] = encoder.tokenize(["a " * (count + 1) for count in range(_EXAMPLES)])
        for graph, examples in parts.items():
            run = partial(_run_tower, encoder, number, names - {TEXT})
            graphs[with_encoder_suffix(graph, number)] = _trace(encoder, run, examples)
            views |= run(examples)
    graphs[HEADS_GRAPH] = _trace(
        reward.heads, lambda own: {"assessed": assess_views(heads, rounded_like_cache(own))}, views
    )
    return graphs


def _run_tower(encoder: Encoder, number: int, image_views: set[str], inputs: Tensors) -> Tensors:
    if "pixels" not in inputs:
        return {with_encoder_suffix(TEXT, number): encoder.encode_tokens(inputs)}
    return {
        with_encoder_suffix(name, number): own
        for name, own in encoder.encode_images(inputs["pixels"], image_views).items()
    }


def _trace(owner: torch.nn.Module, function: Callable[[Tensors], Tensors], examples: Tensors) -> Graph:
    batch, inputs = Dim.DYNAMIC, tuple(example.contiguous() for example in examples.values())
    with _quiet():
        program = torch.export.export(
            _Part(owner, function, list(examples)).eval(),
            inputs,
            dynamic_shapes=(({0: batch},) * len(inputs),),
            strict=False,
        )
    return Graph(program, list(examples), list(function(examples)))


def write_onnx(graph: Graph, folder: Path, name: str) -> None:
    with _quiet():
        # ONNX wants every name once, and one graph's output is the next one's input.
        outputs = [f"{own}_out" for own in graph.outputs]
        made = torch.onnx.export(graph.program, input_names=graph.inputs, output_names=outputs, verbose=False)
        assert made is not None
        for node in made.model.graph.all_nodes():
            node.metadata_props.clear()  # they hold stack traces, with the paths of this machine
        made.save(folder / f"{name}.onnx", external_data=True)


def write_torch(graph: Graph, folder: Path, name: str) -> None:
    """As Python source, since torch's own saved programs load only in the version that wrote them."""
    program, plain = graph.program, fx.Graph()
    stored, weights = dict(program.state_dict) | dict(program.constants), dict[str, torch.Tensor]()
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    given = [node for node in program.graph.find_nodes(op="placeholder") if not targets[node.name]]
    copies = {node: plain.placeholder(own) for node, own in zip(given, graph.inputs, strict=True)}
    device = plain.placeholder("on_device")
    for node in program.graph.find_nodes(op="placeholder"):
        if node not in copies and node.users:
            copies[node] = plain.placeholder(key := f"weight_{len(weights)}")
            weights[key] = stored[targets[node.name]].detach().contiguous().clone()

    def moved(value: Any) -> Any:
        return copies[value] if isinstance(value, fx.Node) else device if isinstance(value, torch.device) else value

    for node in program.graph.nodes:
        if node.op == "output":
            plain.output(fx.node.map_aggregate(node.args[0], moved))
        elif node.op != "placeholder" and not str(node.target).startswith(("aten._assert", "aten.sym_constrain")):
            # Another device's kernels may lay their results out otherwise, and a view would then fail.
            target = torch.ops.aten.reshape.default if node.target is torch.ops.aten.view.default else node.target
            args, kwargs = (fx.node.map_aggregate(own, moved) for own in (node.args, node.kwargs))
            copies[node] = plain.create_node(node.op, target, args, kwargs, node.name)
    code = plain.python_code("").src.replace("def forward(, ", "def forward(").replace("forward(self, ", "forward(")
    header = '"""Generated by curation export-reward."""\n\nfrom math import inf, nan\n\nimport torch\n'
    (folder / f"{name}_graph.py").write_text(f"{header}\n\n{code.strip()}\n", encoding="utf-8")
    (folder / f"{name}.safetensors").write_bytes(safetensors.torch.save(weights))  # `save_file` lets no one else read


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own insides. What matters, the scores, is checked afterwards."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)
