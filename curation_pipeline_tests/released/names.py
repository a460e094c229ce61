"""Lists, one on each line, the names of whichever release is installed: imports, arguments, flags, settings and keys.

python -m curation_pipeline_tests.released.names
"""

import inspect
import pkgutil
import tempfile
import typing
from pathlib import Path

import pydantic
import typer

import curation_pipeline

# What the docs tell users to call or to subclass. Of these, the methods and arguments are listed too.
DOCUMENTED = [
    *(f"curation_pipeline:{name}" for name in ("Project", "ImageDataset", "load_reward", "materialize")),
    "curation_pipeline:build_definitions",
    "curation_pipeline.encoders.base:Encoder",
    "curation_pipeline.feedback.formats.base:Format",
    "curation_pipeline.feedback.kinds.base:Kind",
    "curation_pipeline.images.sources:ImageSource",
    "curation_pipeline.export.listing:Listing",
    "curation_pipeline.mining.strategies.selection:Selection",
    "curation_pipeline.core.registry:Registry",
    "curation_pipeline.reward.model:RewardModel",
    "curation_pipeline.reward.samplers:BatchSampler",
    "curation_pipeline.reward.samplers:WeightedSampler",
    "curation_pipeline.assets.graph:run_stages",
]
REGISTRIES = [
    "encoders.spec:BACKENDS",
    "export:WRITERS",
    "feedback.formats:FORMATS",
    "feedback.kinds:KINDS",
    "images.containers:CONTAINERS",
    "images.sources:SOURCES",
    "mining.strategies:STRATEGIES",
]


def _arguments(path, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name not in ("self", "cls"):
            yield f"argument {path} {parameter.name}" + (
                f" {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
            )


def _calls():
    for path in DOCUMENTED:
        yield from _arguments(path, found := pkgutil.resolve_name(path))
        for name, member in vars(found).items() if inspect.isclass(found) else ():
            if name[0] != "_":
                yield f"member {path}.{name}"
                if inspect.isroutine(method := getattr(found, name)) and not inspect.ismethoddescriptor(method):
                    yield from _arguments(f"{path}.{name}", getattr(member, "__func__", member))


def _imports():
    for name in curation_pipeline.__all__:
        getattr(curation_pipeline, name)  # each is imported on first use, which must work
        yield f"import {name}"


def _flags():
    from curation_pipeline.cli import app

    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        for place, parameter in enumerate(
            parameter for parameter in command.params if parameter.param_type_name == "argument"
        ):
            yield f"command {name} {place} {parameter.name}"
        yield from (
            f"command {name} {flag}"
            for parameter in command.params
            for flag in parameter.opts + parameter.secondary_opts
            if flag[0] == "-"
        )


def _settings(annotation, path):
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        for name, field in annotation.model_fields.items():
            yield f"setting {path}{field.alias or name}"
            yield from _settings(field.annotation, f"{path}{field.alias or name}.")
    for part in typing.get_args(annotation):
        is_choice = typing.get_origin(annotation) is typing.Literal
        yield from [f"setting {path[:-1]} {part}"] if is_choice else _settings(part, path)


def _dagster():
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "curation.yaml")).write_text("{name: p, images: [.], automation: {schedule: 0 3 * * *}}")
        definitions = curation_pipeline.build_definitions(file)
    graph = definitions.resolve_asset_graph()
    yield from (f"asset {key.to_user_string()}" for key in (*graph.get_all_asset_keys(), *graph.asset_check_keys))
    for kind in ("jobs", "sensors", "schedules"):
        yield from (f"{kind} {definition.name}" for definition in getattr(definitions, kind))
    yield from (f"resource {key}" for key in definitions.resources)


def names():
    from curation_pipeline.core.config.project import ProjectConfig

    entries = (
        f"entry {path} {name}" for path in REGISTRIES for name in pkgutil.resolve_name(f"curation_pipeline.{path}")
    )
    return sorted({*_imports(), *_calls(), *_flags(), *_settings(ProjectConfig, ""), *_dagster(), *entries})


if __name__ == "__main__":
    print("\n".join(names()))
