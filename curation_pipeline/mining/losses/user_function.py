"""Loads, calls and versions the user's own loss function, which is written as for Data-Juicer's `image_ohem_selector`:

    model_factory(**model_kwargs) -> model                                       (optional)
    score_fn(model, samples, images, device, **score_kwargs) -> a loss for each sample

The functions come from the Python file `losses.score_file`, or are passed as callables. A *row* is one training
judgement. A *version* is a hash under which losses are saved, so that they are reused while it stays the same.
"""

import gc
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.mining import LossSettings
from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.hashing.code import files_version, helper_files
from curation_pipeline.core.hashing.code_inspection import find_user_code
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.file_reads import ReadTracker
from curation_pipeline.core.hashing.objects import Unhashable, object_version
from curation_pipeline.core.user_code import get_function, load_module, read_source
from curation_pipeline.errors import CurationError, InputError, first_line

_MAX_ROWS_NAMED = 8  # in a message


class DecodedRow(NamedTuple):
    """One row, ready for the user's function."""

    key: str  # a hash of the row's content
    name: str  # its file and row number, for messages
    record: dict[str, Any]  # its columns: one of the function's `samples`
    images: list[Any]  # its PIL images


def scorer_version(settings: LossSettings, root: Path) -> str | None:
    """Returns a hash of the user's functions and their arguments, or None if any of that cannot be hashed.

    It covers the score file, the user's files that it imports, and all that callables can reach. `root` is the
    project's folder.
    """
    source = None
    helper_versions = []
    if settings.score_file:
        score_file = resolve_path(root, settings.score_file)
        source = read_source(score_file).hex()
        if helpers := helper_files(score_file):
            helper_versions.append(files_version(helpers))
    try:
        functions = [_version_of(settings.score_function), _version_of(settings.model_function)]
        model_arguments = sorted(map(_version_of, settings.model_kwargs.items()))
        score_arguments = sorted(map(_version_of, settings.score_kwargs.items()))
    except Unhashable:
        return None
    arguments = [model_arguments, score_arguments]
    return json_digest(source, functions, arguments, settings.image_key, settings.image_bytes_key, *helper_versions)[
        :20
    ]


def _version_of(value: Any) -> str:
    """Returns a text that changes with the value: the repr of plain data, or else a hash of its code and state.

    The repr must stay, since the versions of saved losses were made with it. Raises Unhashable if the value reaches
    something whose state cannot be read.
    """
    return repr(value) if _is_plain_data(value) else object_version(value)


def _is_plain_data(value: Any) -> bool:
    """Returns whether the value is None, a string, a number or a boolean, or a list, tuple or dict of such values."""
    if type(value) is dict:
        return all(map(_is_plain_data, value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain_data, value))
    return value is None or type(value) in (str, int, float, bool)


def scorer_code(settings: LossSettings, root: Path) -> list[Any]:
    """Returns all that may hold the user's code: the score file's path, the functions, and their arguments.

    The list is empty if the project has no loss function of its own.
    """
    score_files = [resolve_path(root, settings.score_file)] if settings.score_file else []
    if not settings.uses_score_function:
        return []
    return [
        *score_files,
        settings.score_function,
        settings.model_function,
        settings.model_kwargs,
        settings.score_kwargs,
    ]


class LoadedScorer:
    """The user's score function with its loaded model. Calling it on a batch of rows returns their losses.

    `model_holder` is a list with one element: the model, which is None if there is no model function. Its owner empties
    the list to free the model, after which the scorer cannot be called.

    Attributes:
        reads_unseen: Whether the function, while it scores, may read data that cannot be tracked, as over the network
            or through a library in C. It is guessed from the code at first, and any call may set it. Such data could
            change with no change in `model_version`, so that hash then cannot vouch for saved losses.
    """

    def __init__(
        self, score_function: Callable[..., Any], model_holder: list[Any], device: str, settings: LossSettings
    ) -> None:
        self._score_function = score_function
        self._model_holder = model_holder
        self._device = device
        self._settings = settings
        self._scoring_code = find_user_code(score_function, settings.score_kwargs, already_constructed=model_holder)
        self.reads_unseen = bool(self._scoring_code.unseen)

    def __call__(self, batch: Sequence[DecodedRow]) -> list[float]:
        """Returns the loss of each row. Raises InputError, naming the rows, if the function or its result is faulty."""
        with ReadTracker(self._scoring_code) as tracker:
            losses = _checked_losses(self._call_function(batch), batch)
        self.reads_unseen |= bool(tracker.unseen)
        return losses

    def model_version(self) -> str | None:
        """Returns a hash of the function and the model's weights, wherever those came from. None if that fails."""
        try:
            return object_version([self._score_function, self._model_holder])
        except Unhashable:
            return None

    def _call_function(self, batch: Sequence[DecodedRow]) -> Any:
        """Calls the score function without gradients, and returns whatever it returns."""
        import torch

        records = [row.record for row in batch]
        images = [row.images for row in batch]
        with _as_input_error(f"On {_name_rows(batch)}, the score function"), torch.no_grad():
            return self._score_function(
                self._model_holder[0], records, images, self._device, **self._settings.score_kwargs
            )


@contextmanager
def load_scorer(settings: LossSettings, root: Path, accelerator: Accelerator) -> Iterator[LoadedScorer]:
    """Loads the user's function, makes its model once on the accelerator's device, and releases that afterwards."""
    score_function, model_function = _load_functions(settings, root)
    device = str(accelerator.device)
    with accelerator.running_batches(), _loaded_model(model_function, settings, device) as model_holder:
        yield LoadedScorer(score_function, model_holder, device, settings)


def _load_functions(settings: LossSettings, root: Path) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
    """Returns the score function, and the model function if there is one. A name is looked up in the score file."""
    score_function = settings.score_function
    model_function = settings.model_function
    if settings.score_file is None:
        assert callable(score_function)
        return score_function, model_function if callable(model_function) else None
    module = load_module(resolve_path(root, settings.score_file))
    if not callable(score_function):
        score_function = get_function(module, score_function)
    if callable(model_function):
        return score_function, model_function
    has_default_name = model_function == LossSettings().model_function
    if has_default_name and not hasattr(module, model_function):
        return score_function, None
    return score_function, get_function(module, model_function)


@contextmanager
def _loaded_model(
    model_function: Callable[..., Any] | None, settings: LossSettings, device: str
) -> Iterator[list[Any]]:
    """Makes the model, moves it to the device and puts it in eval mode. Yields it as the only element of a list.

    No variable refers to the model itself, and the list is emptied afterwards, so that no frame of a traceback keeps
    the model on the device.
    """
    holder: list[Any] = [None]
    try:
        with _as_input_error("The model function"):
            if model_function:
                holder[0] = model_function(**settings.model_kwargs)
            if hasattr(holder[0], "to"):
                moved = holder[0].to(device)
                if moved is not None:  # some models move in place, and return nothing
                    holder[0] = moved
                del moved
            if hasattr(holder[0], "eval"):
                holder[0].eval()
        yield holder
    finally:
        holder.clear()
        gc.collect()


@contextmanager
def _as_input_error(culprit: str) -> Iterator[None]:
    """Turns an exception from the user's code into an InputError that names the `culprit`, the file and the line."""
    try:
        yield
    except CurationError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        traceback.clear_frames(error.__traceback__)  # their variables may hold the model
        raise InputError(
            f"{culprit} raised {type(error).__name__} at {frame.filename}, line {frame.lineno}: {first_line(error)}"
        ) from None


def _checked_losses(result: Any, batch: Sequence[DecodedRow]) -> list[float]:
    """Returns the score function's result as a list. Raises InputError unless it has one finite number for each row."""
    try:
        values = result.tolist() if hasattr(result, "tolist") else [float(value) for value in result]
        losses = np.array(values, np.float64).ravel()
    except (TypeError, ValueError):
        raise InputError(
            f"The score function returned {type(result).__name__} for {_name_rows(batch)}. Return one number a row."
        ) from None
    if len(losses) != len(batch):
        raise InputError(
            f"The score function returned {len(losses)} losses for {len(batch)} rows ({_name_rows(batch)}). "
            "Return one a row."
        )
    if bad_rows := [row.name for row, loss in zip(batch, losses, strict=True) if not np.isfinite(loss)]:
        raise InputError(
            f"The score function returned a loss that is not finite for {'; '.join(bad_rows)}. "
            "Finished batches are kept."
        )
    return losses.tolist()


def _name_rows(batch: Sequence[DecodedRow]) -> str:
    names = [row.name for row in batch[:_MAX_ROWS_NAMED]]
    if len(batch) > _MAX_ROWS_NAMED:
        names.append("...")
    return "; ".join(names)
