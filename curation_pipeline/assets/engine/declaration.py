"""How an asset says what it reads. Its key, its staleness and Dagster's edges all follow from this.

    @asset(settings=["curate"], overrides="curate")
    def curated_images(context: Context, image_scores: Output) -> Tables: ...

Each parameter after the first is the asset of that name, loaded as its annotation asks. The return annotation picks
the IO manager.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.registry import Registry
from curation_pipeline.core.store.values import AssetValue
from curation_pipeline.core.store.workdir import Output

Stamps = Iterable[tuple[str, str]]  # each file's name, and something that changes whenever the file does
Plugins = Callable[[Run], Iterable[tuple[Registry[Any], str]]]  # names the registered plug-ins that an asset uses


@dataclass(frozen=True)
class ExternalFiles:
    """Files outside the graph, known by their listing alone. `label` completes the sentence "... changed"."""

    label: str
    stamps: Callable[[Run], Stamps]
    found_by_reading: bool = False  # which files these are is known only once the asset has run
    in_key: bool = True  # False if they bear only on `choose`
    # The user's functions and Python files among them. What those read is watched.
    code: Callable[[Run], Iterable[Any]] = lambda _: ()


@dataclass(frozen=True)
class Only:
    """In an input's annotation: the files of it that the result depends on. Without it, all do, and its metadata."""

    files: Collection[str] | Callable[[Any], Collection[str]] = ()  # or a function of the settings


class Input(NamedTuple):
    annotation: type
    only: Only | None
    optional: bool  # None is passed if it has not been materialized


@dataclass(frozen=True)
class Asset:
    function: Callable[..., AssetValue]
    settings: Sequence[str] = ()  # such as "seed" or "evaluation.max_rows"
    files: Sequence[ExternalFiles] = ()
    plugins: Sequence[Plugins] = ()
    overrides: str | None = None  # the section of the project file that one run may override
    uses_device: bool = False
    always_runs: bool = False  # for an asset that finds out for itself what is new
    check_first: Callable[[Run], None] | None = None  # runs even if the result is stored
    # From the context, the work folder, the stored result and the inputs, to the output that is published.
    choose: Callable[..., Output] | None = None

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @cached_property
    def inputs(self) -> dict[str, Input]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        return {parameter.name: _input(parameter.annotation) for parameter in parameters}

    @property
    def io_manager_name(self) -> str:
        """The name of its IO manager."""
        return inspect.signature(self.function).return_annotation.stored_in


def asset(**declared: Any) -> Callable[[Callable[..., AssetValue]], Asset]:
    """Takes the fields of `Asset`."""
    return lambda function: Asset(function, **declared)


def _input(annotation: Any) -> Input:
    annotation, only = get_args(annotation) if get_origin(annotation) is Annotated else (annotation, None)
    if get_origin(annotation) is UnionType:
        return Input(next(part for part in get_args(annotation) if part is not NoneType), only, True)
    return Input(annotation, only, False)
