"""Carrying what learners have fitted to later steps (*assets*) of the pipeline and later runs, in a safetensors file.

A *learner* fits models to one set of judgements, its *task*, and caches each result as an *entry*: some named arrays,
such as a model's weights. A tensor in the file is named `<key>/<name>`. The key is a digest of the entry's inputs, so
looking up a key never finds an entry that was made from other inputs.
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
    """Returns a file of what these learners have fitted in this process. Equal content gives equal bytes."""
    tensors = {}
    for learner in learners:
        for key, entry in learner.fit_cache.fitted.items():
            for name, values in entry.items():
                tensors[f"{key}/{name}"] = np.ascontiguousarray(values)
    return safetensors.numpy.save(tensors, _METADATA)


def restore_fits(learners: Iterable[Learner], *files: Path) -> None:
    """Gives the learners the fits of upstream assets. A missing, damaged, stale or foreign file is not used."""
    entries: dict[str, NamedArrays] = {}
    for file in files:
        entries |= _read_entries(file)
    for learner in learners:
        learner.fit_cache.restore(entries)


def warm_start(learners: Iterable[Learner], file: Path) -> None:
    """Adds the entries in `file`, from the previous run of this asset, to the caches of learners with a large task.

    A task is large from 20,000 training judgements. Unlike after `restore_fits`, its judgements need not be the same:
    while no more than about 3% of them have changed, the learner may reuse an entry, such as its ridge penalty, or
    start a fit from it. Smaller tasks are left alone, and a file that cannot be read adds nothing.
    """
    large = [learner for learner in learners if learner.task.is_large]
    if not large:
        return
    entries = _read_entries(file)
    for learner in large:
        learner.fit_cache.add_earlier_run(entries)


def _read_entries(file: Path) -> dict[str, NamedArrays]:
    """Returns a file's entries by key, or none if it cannot be read or is of another format."""
    entries: dict[str, NamedArrays] = {}
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            if stored.metadata() != _METADATA:
                return {}
            tensor_names = stored.keys()
            for tensor_name in tensor_names:
                key, _, name = tensor_name.partition("/")
                entries.setdefault(key, {})[name] = stored.get_tensor(tensor_name)
    except (OSError, safetensors.SafetensorError):
        return {}
    return entries
