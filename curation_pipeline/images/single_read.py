"""Handing the bytes that a scan reads to other work, so that it need not read the files again."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
ImageBlock = list[tuple[str, bytes]]  # images' ids and contents
ImageCallback = Callable[[str, bytes], None]
ImageConsumer = Callable[[Iterable[ImageBlock]], object]
BLOCK_IMAGES, BLOCK_BYTES = 64, 4 << 20
_BLOCKS_AHEAD = 8


def scan_with_consumers(scan: Callable[[ImageCallback], T], takers: Sequence[ImageConsumer]) -> T:
    """Runs the scan beside the takers, at the pace of the slowest. A taker may return before it has had every image.

    The first taker has the calling thread, whose heap a model is quickest on, and which an interrupt reaches.
    """
    lines = [_Line() for _ in takers]
    sender = _Sender(lines)
    with ThreadPoolExecutor(len(takers)) as threads:
        scanning = threads.submit(sender.run, scan)
        others = [threads.submit(line.feed, taker) for line, taker in zip(lines[1:], takers[1:], strict=True)]
        try:
            lines[0].feed(takers[0])
            for other in others:
                other.result()
            return scanning.result()
        finally:
            sender.cancelled.set()


class _Line:
    """A bounded queue to one taker. None ends it."""

    def __init__(self) -> None:
        self._blocks: queue.Queue[ImageBlock | None] = queue.Queue(_BLOCKS_AHEAD)
        self._taker_left = threading.Event()

    def put(self, block: ImageBlock | None) -> None:
        while not self._taker_left.is_set():
            with suppress(queue.Full):
                return self._blocks.put(block, timeout=0.1)

    def feed(self, taker: ImageConsumer) -> None:
        try:
            taker(self._arriving())
        finally:
            self._taker_left.set()

    def _arriving(self) -> Iterator[ImageBlock]:
        while (block := self._blocks.get()) is not None:
            yield block


class _Sender:
    def __init__(self, lines: Sequence[_Line]) -> None:
        self._lines, self._block, self._bytes = lines, ImageBlock(), 0
        self.cancelled = threading.Event()

    def run(self, scan: Callable[[ImageCallback], T]) -> T:
        try:
            result = scan(self._on_image)
            self._send()
            return result
        finally:
            for line in self._lines:
                line.put(None)

    def _on_image(self, image_id: str, data: bytes) -> None:
        if self.cancelled.is_set():
            raise CancelledError
        self._block.append((image_id, data))
        self._bytes += len(data)
        if len(self._block) == BLOCK_IMAGES or self._bytes >= BLOCK_BYTES:
            self._send()

    def _send(self) -> None:
        for line in self._lines if self._block else ():
            line.put(self._block)
        self._block, self._bytes = ImageBlock(), 0
