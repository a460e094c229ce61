"""How an *asset*, or step of the pipeline, says what it reads.

From this follow the key under which its result is cached, whether that is out of date, and its edges in Dagster.

    @asset(settings=["curate"], overrides="curate")
    def curated_images(context: Context, image_scores: Output) -> Tables: ...

Each parameter after the first is the output of the asset of that name, loaded as its annotation asks. The return
annotation says how the result is stored.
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

# Each file's name with its *stamp*: any text that changes whenever the file does, such as its size and time.
Stamps = Iterable[tuple[str, str]]
# Yields each plug-in that an asset uses in a run, as its registry and its name there.
Plugins = Callable[[Run], Iterable[tuple[Registry[Any], str]]]


@dataclass(frozen=True)
class ExternalFiles:
    """Files that an asset reads and that no asset makes, such as the user's images.

    Attributes:
        label: What they are, as the start of the sentence "... changed".
        stamps: Lists the files of a run's project, with their stamps.
        found_by_reading: True if only running the asset shows which files these are, as with masks that a label file
            names. They are then listed again afterwards.
        in_key: Whether they are part of the cache key. False if they only change which stored result is published.
        user_code: Returns the user's functions and Python files among them. The files that those open are tracked too.
    """

    label: str
    stamps: Callable[[Run], Stamps]
    found_by_reading: bool = False
    in_key: bool = True
    user_code: Callable[[Run], Iterable[Any]] = lambda _: ()


@dataclass(frozen=True)
class Only:
    """Narrows an input to those of its files on which the result depends: `Annotated[Output, Only(["a.parquet"])]`.

    Without it, a change to any of the input's files, or to its metadata, makes the asset run again.

    Attributes:
        files: The files' names, or a function from the asset's settings to those.
    """

    files: Collection[str] | Callable[[Any], Collection[str]] = ()


class Input(NamedTuple):
    """One parameter of an asset's function, which stands for another asset's output.

    Attributes:
        annotation: The type that the output is loaded as.
        only: The part of the output that matters, or None for all of it.
        optional: Whether the function accepts None, for an asset that has not been materialized.
    """

    annotation: type
    only: Only | None
    optional: bool


@dataclass(frozen=True)
class Asset:
    """A step of the pipeline: a function, with all that it reads.

    Attributes:
        function: Computes the asset's value from a `Context` and the outputs of other assets.
        settings: The settings that it may read, such as "seed" or "evaluation.max_rows".
        files: The files outside the pipeline that it reads.
        plugins: Functions that name the plug-ins that it uses, such as readers of feedback or selection strategies.
        overrides: The section of the project file that may be overridden for one run of it.
        uses_device: Whether it may run a model, and so take the GPU.
        always_runs: True if the function itself finds out what is new, so that no stored output is reused in its place.
        check_first: Raises an error for bad input. It is called even when the stored output is reused.
        choose_output: Returns the output to publish, where that may differ from the one just computed. It takes the
            context, the work folder, the computed output, and the function's inputs by name.
    """

    function: Callable[..., AssetValue]
    settings: Sequence[str] = ()
    files: Sequence[ExternalFiles] = ()
    plugins: Sequence[Plugins] = ()
    overrides: str | None = None
    uses_device: bool = False
    always_runs: bool = False
    check_first: Callable[[Run], None] | None = None
    choose_output: Callable[..., Output] | None = None

    @property
    def name(self) -> str:
        """The asset's name, which is its function's."""
        return self.function.__name__

    @property
    def description(self) -> str:
        """The function's docstring, which Dagster's UI shows."""
        return inspect.getdoc(self.function) or ""

    @cached_property
    def inputs(self) -> dict[str, Input]:
        """The assets that this one reads, by name."""
        _context, *parameters = inspect.signature(self.function).parameters.values()
        return {parameter.name: _parse_annotation(parameter.annotation) for parameter in parameters}

    @property
    def io_manager_name(self) -> str:
        """The name of the IO manager that stores its value, such as "tables"."""
        return inspect.signature(self.function).return_annotation.stored_in

    def plugins_used(self, run: Run) -> list[tuple[Registry[Any], str]]:
        """Returns each plug-in that the asset uses in this run, as its registry and its name there."""
        return [plugin for list_plugins in self.plugins for plugin in list_plugins(run)]


def asset(**declaration: Any) -> Callable[[Callable[..., AssetValue]], Asset]:
    """A decorator that makes a function an `Asset`. It takes that class's fields as keyword arguments."""
    return lambda function: Asset(function, **declaration)


def _parse_annotation(annotation: Any) -> Input:
    """Takes apart an annotation of the form `T`, `T | None`, or either of those in `Annotated[..., Only(...)]`."""
    only = None
    if get_origin(annotation) is Annotated:
        annotation, only = get_args(annotation)
    if get_origin(annotation) is UnionType:
        loaded_type = next(member for member in get_args(annotation) if member is not NoneType)
        return Input(loaded_type, only, optional=True)
    return Input(annotation, only, optional=False)
