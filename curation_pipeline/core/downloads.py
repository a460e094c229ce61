"""Reporting downloads from the Hugging Face Hub as progress, where the Hub draws no bars of its own.

transformers, timm and open_clip all download through `huggingface_hub`, and pass on no callback. So its bars are
listened to.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from curation_pipeline.core.progress import progress

_BYTES_PER_MB = 1_000_000
_MIN_BYTES_REPORTED = 5 * _BYTES_PER_MB  # leaves out small files, and the Hub's bars that count files

_listening = threading.RLock()  # the Hub's class is changed for the whole process


@contextmanager
def reporting_downloads() -> Iterator[None]:
    """Reports each large file that is downloaded while the block lasts as the task "Downloading"."""
    from huggingface_hub.utils.tqdm import tqdm as hub_bar

    with _listening, ExitStack() as tasks:
        downloads = _Downloads(tasks)
        update = hub_bar.update

        def update_and_report(bar: Any, byte_count: int = 1) -> Any:
            if bar.disable:
                downloads.count(bar, byte_count)
            return update(bar, byte_count)

        hub_bar.update = update_and_report
        try:
            yield
        finally:
            hub_bar.update = update


class _Downloads:
    """Turns the updates of the Hub's bars into a task for each file.

    A file may have two bars, for the bytes received and the bytes written. It is known by its size, which both have as
    their total, and counts as far as the further of them.
    """

    def __init__(self, tasks: ExitStack) -> None:
        self._tasks = tasks
        self._lock = threading.Lock()  # files may be downloaded side by side
        self._size_and_bytes_by_bar: WeakKeyDictionary[Any, tuple[int, int]] = WeakKeyDictionary()
        self._advance_by_size: dict[int, Callable[[int], None]] = {}
        self._megabytes_by_size: dict[int, int] = {}

    def count(self, bar: Any, byte_count: int) -> None:
        """Adds some bytes to what the bar has counted, and advances its file's task."""
        with self._lock:
            size, received = self._size_and_bytes_by_bar.get(bar, (bar.total or 0, bar.n))
            received += byte_count
            self._size_and_bytes_by_bar[bar] = (size, received)
            if size < _MIN_BYTES_REPORTED:
                return
            if size not in self._advance_by_size:
                task = progress("Downloading", size // _BYTES_PER_MB, "MB")
                self._advance_by_size[size] = self._tasks.enter_context(task)
            new_megabytes = min(received, size) // _BYTES_PER_MB - self._megabytes_by_size.get(size, 0)
            if new_megabytes > 0:
                self._megabytes_by_size[size] = self._megabytes_by_size.get(size, 0) + new_megabytes
                self._advance_by_size[size](new_megabytes)
