"""What a learner has fitted, as named arrays under digests of all that they depend on."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from curation_pipeline.reward.tasks.digests import data_digest, row_content_keys
from curation_pipeline.reward.tasks.task import Task

NamedArrays = dict[str, np.ndarray]
_PURPOSE, _ORIGIN = "purpose", "origin"
MAX_CHANGED_SHARE = 0.03  # the share of rows that were added, removed or changed
_SKETCH_ROWS = 2048  # enough to tell such a share to within an eighth of itself


class FitCache:
    """A *key* stands for the exact inputs of an entry, which is therefore never stale.

    A *purpose* stands for the same inputs less the data. By it a large task finds what an earlier run chose.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self.fitted: dict[str, NamedArrays] = {}  # in this process
        self._restored: dict[str, NamedArrays] = {}
        self._earlier: dict[str, NamedArrays] = {}  # by purpose

    @cached_property
    def task_digest(self) -> str:
        """A digest of everything in the task that a fit can depend on."""
        return data_digest(self._task)

    def restore(self, entries: Mapping[str, NamedArrays]) -> None:
        self._restored |= entries

    def inherit(self, entries: Mapping[str, NamedArrays]) -> None:
        """Takes an earlier run's entries, to be found by their purposes."""
        if self._task.is_large:
            self._earlier |= {own[_PURPOSE].tobytes().hex(): own for own in entries.values() if _PURPOSE in own}

    def get_or_compute(self, key: str, compute: Callable[[], NamedArrays]) -> NamedArrays:
        """The entry under this key, which is computed only if there is none."""
        if key not in self.fitted and key not in self._restored:
            self.fitted[key] = compute()
        return self.fitted[key] if key in self.fitted else self._restored[key]

    def reuse_or_compute(
        self,
        key: str,
        purpose: str,
        compute: Callable[[], NamedArrays],
        still_holds: Callable[[NamedArrays], bool] = bool,
    ) -> NamedArrays:
        """As `recall`, but an earlier choice stands while the data is nearly that on which it was first made."""

        def keep_or_compute() -> NamedArrays:
            earlier = self.earlier(purpose)
            return earlier if earlier and still_holds(earlier) else self.lasting(purpose, compute())

        return self.get_or_compute(key, keep_or_compute)

    def earlier(self, purpose: str) -> NamedArrays | None:
        """An earlier run's entry, unless the data has moved too far since that was made."""
        entry = self._earlier.get(purpose)
        return entry if entry and _drift(entry[_ORIGIN], self._sketch) <= MAX_CHANGED_SHARE else None

    def lasting(self, purpose: str, entry: NamedArrays) -> NamedArrays:
        """The entry, with what a later run needs to find it and to judge it."""
        if not self._task.is_large:
            return entry
        return entry | {_PURPOSE: np.frombuffer(bytes.fromhex(purpose), np.uint8), _ORIGIN: self._sketch}

    @cached_property
    def _sketch(self) -> np.ndarray:
        """The smallest hashes of the rows' content: a sample that two versions of the data draw alike."""
        return np.unique(np.sort(row_content_keys(self._task))[:_SKETCH_ROWS])


def _drift(before: np.ndarray, after: np.ndarray) -> float:
    """From two sketches, the share of all their rows that only one version of the data has."""
    sample = np.union1d(before, after)[:_SKETCH_ROWS]
    return 1 - float((np.isin(sample, before) & np.isin(sample, after)).mean())
