"""Carrying what learners have fitted to later assets and later runs, in a safetensors file.

A tensor is named `<key>/<name>`. Keys are digests of the inputs, so an entry that was made from others is never found.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors.numpy

from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.fitting.learner import Learner

FITS_FORMAT = 1  # raise it whenever the same inputs would give another entry
_METADATA = {"format_version": str(FITS_FORMAT)}


def encode_fits(learners: Iterable[Learner]) -> bytes:
    """What these learners have fitted in this process. Equal content gives equal bytes."""
    tensors = {
        f"{key}/{name}": np.ascontiguousarray(values)
        for learner in learners
        for key, entry in learner.fit_cache.fitted.items()
        for name, values in entry.items()
    }
    return safetensors.numpy.save(tensors, _METADATA)


def restore_fits(learners: Iterable[Learner], *files: Path) -> None:
    """Takes over the fits of upstream assets. A missing, damaged, stale or foreign file is not used."""
    entries = {key: entry for file in files for key, entry in _read(file).items()}
    for learner in learners:
        learner.fit_cache.restore(entries)


def warm_start(learners: Iterable[Learner], file: Path) -> None:
    """Offers the same asset's fits from the previous run, which only a large task takes.

    It keeps the axes and the regularisation while its data is within a few percent of that on which they were chosen,
    and starts its folds' heads from the earlier weights if those saw no row that is now held out from them.
    The arms keep their sample, and what they selected from it while that is unchanged.
    """
    large = [learner for learner in learners if learner.task.is_large]
    entries = _read(file) if large else {}
    for learner in large:
        learner.fit_cache.inherit(entries)


def _read(file: Path) -> dict[str, NamedArrays]:
    entries: dict[str, NamedArrays] = {}
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            for tensor in stored.keys() if stored.metadata() == _METADATA else ():
                key, _, name = tensor.partition("/")
                entries.setdefault(key, {})[name] = stored.get_tensor(tensor)
    except (OSError, safetensors.SafetensorError):
        return {}
    return entries
