"""Losses from the user's own function, written as for Data-Juicer's `image_ohem_selector`."""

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
from curation_pipeline.core.errors import CurationError, InputError, first_line
from curation_pipeline.core.hashing.code import files_version, helper_files
from curation_pipeline.core.hashing.code_inspection import find_user_code
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.file_reads import ReadTracker
from curation_pipeline.core.hashing.objects import Unhashable, object_version
from curation_pipeline.core.user_code import get_function, load_module, read_source


class DecodedRow(NamedTuple):
    key: str  # a hash of the row's content
    name: str  # for messages
    record: dict[str, Any]
    images: list[Any]


def scorer_version(settings: LossSettings, root: Path) -> str | None:
    """Changes with the score file, the user's files that it imports, the functions and all that they can reach.

    None if any of that cannot be hashed.
    """
    file = resolve_path(root, settings.score_file) if settings.score_file else None
    source = read_source(file).hex() if file else None
    helpers = [files_version(found)] if file and (found := helper_files(file)) else []
    try:
        functions = [_identify(function) for function in (settings.score_function, settings.model_function)]
        arguments = [sorted(map(_identify, given.items())) for given in (settings.model_kwargs, settings.score_kwargs)]
    except Unhashable:
        return None
    return json_digest(source, functions, arguments, settings.image_key, settings.image_bytes_key, *helpers)[:20]


def _identify(value: Any) -> str:
    """What a project file can hold goes by its repr, under which earlier losses are stored."""
    return repr(value) if _is_plain(value) else object_version(value)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (str, int, float, bool)


def scorer_code(settings: LossSettings, root: Path) -> list[Any]:
    """The score file's path, and whatever was passed from Python."""
    file = [resolve_path(root, settings.score_file)] if settings.score_file else []
    given = [settings.score_function, settings.model_function, settings.model_kwargs, settings.score_kwargs]
    return [*file, *given] if settings.uses_score_function else []


class LoadedScorer:
    """The user's function with its model. Calling it gives a batch's losses."""

    def __init__(self, score: Callable[..., Any], held: list[Any], device: str, settings: LossSettings) -> None:
        self._score, self._held, self._device, self._settings = score, held, device, settings
        self._code = find_user_code(score, settings.score_kwargs, already_constructed=held)
        self.reads_unseen = bool(self._code.unseen)  # while it scores, which its `model_version` cannot show

    def __call__(self, batch: Sequence[DecodedRow]) -> list[float]:
        with ReadTracker(self._code) as watch:
            losses = _score_batch(self._score, self._held, batch, self._device, self._settings)
        self.reads_unseen |= bool(watch.unseen)
        return losses

    def model_version(self) -> str | None:
        """Changes with the model's weights, wherever they came from. None if they cannot be hashed."""
        try:
            return object_version([self._score, self._held])
        except Unhashable:
            return None


@contextmanager
def user_scorer(settings: LossSettings, root: Path, accelerator: Accelerator) -> Iterator[LoadedScorer]:
    """The user's model is made once, and released afterwards."""
    score, factory = _functions(settings, root)
    device = str(accelerator.device)
    with accelerator.running_batches(), _model(factory, settings, device) as held:
        yield LoadedScorer(score, held, device, settings)


def _functions(settings: LossSettings, root: Path) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
    score, factory = settings.score_function, settings.model_function
    if settings.score_file is None:
        assert callable(score)
        return score, factory if callable(factory) else None
    module = load_module(resolve_path(root, settings.score_file))
    score = score if callable(score) else get_function(module, score)
    if callable(factory):
        return score, factory
    optional = factory == LossSettings().model_function and not hasattr(module, factory)
    return score, None if optional else get_function(module, factory)


@contextmanager
def _model(factory: Callable[..., Any] | None, settings: LossSettings, device: str) -> Iterator[list[Any]]:
    """In a list that is emptied afterwards, so that no frame of a traceback keeps the model on the device."""
    held: list[Any] = [None]
    try:
        with _blame("The model function"):
            held[0] = factory(**settings.model_kwargs) if factory else None
            if hasattr(held[0], "to"):
                held[0] = moved if (moved := held[0].to(device)) is not None else held[0]
                del moved
            if hasattr(held[0], "eval"):
                held[0].eval()
        yield held
    finally:
        held.clear()
        gc.collect()


@contextmanager
def _blame(who: str) -> Iterator[None]:
    try:
        yield
    except CurationError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        traceback.clear_frames(error.__traceback__)
        raise InputError(
            f"{who} raised {type(error).__name__} at {place.filename}, line {place.lineno}: {first_line(error)}"
        ) from None


def _score_batch(
    score: Callable[..., Any], held: list[Any], batch: Sequence[DecodedRow], device: str, settings: LossSettings
) -> list[float]:
    import torch

    rows = "; ".join(sample.name for sample in batch[:8]) + ("; ..." if len(batch) > 8 else "")
    with _blame(f"On {rows}, the score function"), torch.no_grad():
        result = score(held[0], [s.record for s in batch], [s.images for s in batch], device, **settings.score_kwargs)
    try:
        losses = np.array(
            result.tolist() if hasattr(result, "tolist") else [float(value) for value in result], np.float64
        )
    except (TypeError, ValueError):
        raise InputError(
            f"The score function returned {type(result).__name__} for {rows}. Return one number a row."
        ) from None
    if losses.size != len(batch):
        raise InputError(
            f"The score function returned {losses.size} losses for {len(batch)} rows ({rows}). Return one a row."
        )
    if bad := [sample.name for sample, loss in zip(batch, losses.ravel(), strict=True) if not np.isfinite(loss)]:
        raise InputError(
            f"The score function returned a loss that is not finite for {'; '.join(bad)}. Finished batches are kept."
        )
    return losses.ravel().tolist()
