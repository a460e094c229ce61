"""A cache of what has been fitted to one task, so that no later step of the pipeline or later run fits it again.

A *task* holds the judgements, or *rows*, that one model learns from. It is *large* from 20,000 training rows. A
*sketch* is a sample of hashes of its rows, by which two versions of the data are compared.
"""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from curation_pipeline.reward.tasks.digests import data_digest, row_content_keys
from curation_pipeline.reward.tasks.task import Task

NamedArrays = dict[str, np.ndarray]
"""One entry of the cache, such as a head's weights or a chosen penalty."""

MAX_CHANGED_SHARE = 0.03  # of the rows, added, removed or changed, up to which an earlier run's choice stands
_SKETCH_SIZE = 2048  # rows; enough to tell such a share to within an eighth of itself
# The names of the two arrays by which a later run finds an entry, and judges whether the data is still alike.
_SETTINGS_KEY = "purpose"
_SKETCH = "origin"


class FitCache:
    """Results of fitting, each under a digest of what it depends on.

    A *data key* stands for all the inputs of an entry, so an entry that is found by it is never stale. A *settings
    key* stands for the same inputs without the judgements. By that, a large task finds what an earlier run chose.

    Attributes:
        fitted: The entries that were made in this process, by data key.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self.fitted: dict[str, NamedArrays] = {}
        self._restored: dict[str, NamedArrays] = {}  # by data key
        self._from_earlier_run: dict[str, NamedArrays] = {}  # by settings key

    @cached_property
    def task_digest(self) -> str:
        """A digest of everything in the task that a fit can depend on."""
        return data_digest(self._task)

    def restore(self, entries: Mapping[str, NamedArrays]) -> None:
        """Adds entries that other steps of the pipeline made, to be found by their data keys."""
        self._restored |= entries

    def add_earlier_run(self, entries: Mapping[str, NamedArrays]) -> None:
        """Adds an earlier run's entries, to be found by their settings keys. A small task ignores them."""
        if not self._task.is_large:
            return
        for entry in entries.values():
            if _SETTINGS_KEY in entry:
                self._from_earlier_run[entry[_SETTINGS_KEY].tobytes().hex()] = entry

    def get_or_compute(self, data_key: str, compute: Callable[[], NamedArrays]) -> NamedArrays:
        """Returns the entry under this key, which is computed only if there is none."""
        if data_key in self.fitted:
            return self.fitted[data_key]
        if data_key in self._restored:
            return self._restored[data_key]
        self.fitted[data_key] = compute()
        return self.fitted[data_key]

    def reuse_or_compute(
        self,
        data_key: str,
        settings_key: str,
        compute: Callable[[], NamedArrays],
        still_holds: Callable[[NamedArrays], bool] = lambda _: True,
    ) -> NamedArrays:
        """Returns the entry under the data key, or else an earlier run's under the settings key, or else a new one.

        An earlier run's choice stands while the data is nearly that on which it was first made, and `still_holds`
        accepts it.
        """

        def earlier_or_new() -> NamedArrays:
            earlier = self.from_earlier_run(settings_key)
            if earlier and still_holds(earlier):
                return earlier
            return self.marked_for_reuse(settings_key, compute())

        return self.get_or_compute(data_key, earlier_or_new)

    def from_earlier_run(self, settings_key: str) -> NamedArrays | None:
        """Returns an earlier run's entry, or None if there is none or too many rows have changed since it was made."""
        entry = self._from_earlier_run.get(settings_key)
        if entry and _changed_share(entry[_SKETCH], self._sketch) <= MAX_CHANGED_SHARE:
            return entry
        return None

    def marked_for_reuse(self, settings_key: str, entry: NamedArrays) -> NamedArrays:
        """Returns the entry with its settings key and the sketch added, for a later run, if the task is large."""
        if not self._task.is_large:
            return entry
        return entry | {_SETTINGS_KEY: np.frombuffer(bytes.fromhex(settings_key), np.uint8), _SKETCH: self._sketch}

    @cached_property
    def _sketch(self) -> np.ndarray:
        """The smallest hashes of the rows' content (MinHash): a sample that two versions of the data draw alike."""
        return np.unique(np.sort(row_content_keys(self._task))[:_SKETCH_SIZE])


def _changed_share(before: np.ndarray, after: np.ndarray) -> float:
    """Estimates from two sketches the share of all their rows that only one version of the data has."""
    sample = np.union1d(before, after)[:_SKETCH_SIZE]
    is_in_both = np.isin(sample, before) & np.isin(sample, after)
    return 1 - float(is_in_both.mean())
