"""Handing the bytes that a scan reads to other work, such as embedding, so that it need not read the files again.

A *scan* reads, hashes and checks all of a project's image files.
"""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from curation_pipeline.images.file_checks import ImageHeader

T = TypeVar("T")


class ScannedImage(NamedTuple):
    """An image that has passed a scan's checks: its id, the bytes of its file, and what its header says."""

    image_id: str
    data: bytes
    header: ImageHeader


ImageBlock = list[ScannedImage]
"""Some images. They travel in blocks, since a queue is slow for one image at a time."""
ImageCallback = Callable[[ScannedImage], None]
"""What a scan calls with each sound image."""
ImageConsumer = Callable[[Iterable[ImageBlock]], object]
"""Work that takes the images as they arrive. It may return before it has had them all."""

MAX_BLOCK_BYTES = 4 << 20  # a block is sent once it has reached this
_MAX_BLOCK_IMAGES = 64
_MAX_QUEUED_BLOCKS = 8


def scan_with_consumers(scan: Callable[[ImageCallback], T], consumers: Sequence[ImageConsumer]) -> T:
    """Runs a scan and its consumers side by side, at the pace of the slowest, and returns the scan's result.

    Args:
        scan: Reads the images, and calls the function that it is given with each.
        consumers: One or more, each of which gets every image. The first runs in the calling thread, since a model
            allocates memory fastest there, and since an interrupt reaches that thread. The others get one each.
    """
    queues = [_ConsumerQueue(consumer) for consumer in consumers]
    broadcaster = _Broadcaster(queues)
    with ThreadPoolExecutor(len(consumers)) as threads:
        running_scan = threads.submit(broadcaster.run_scan, scan)
        other_consumers = [threads.submit(consumer_queue.run_consumer) for consumer_queue in queues[1:]]
        try:
            queues[0].run_consumer()
            for other in other_consumers:
                other.result()
            return running_scan.result()
        finally:
            broadcaster.cancelled.set()


class _ConsumerQueue:
    """A bounded queue of blocks to one consumer. None ends it."""

    def __init__(self, consumer: ImageConsumer) -> None:
        self._consumer = consumer
        self._blocks: queue.Queue[ImageBlock | None] = queue.Queue(_MAX_QUEUED_BLOCKS)
        self._consumer_returned = threading.Event()

    def put(self, block: ImageBlock | None) -> None:
        """Waits until there is room for the block. It is dropped if the consumer has returned."""
        while not self._consumer_returned.is_set():
            with suppress(queue.Full):
                self._blocks.put(block, timeout=0.1)
                return

    def run_consumer(self) -> None:
        """Runs the consumer, in the calling thread, on the blocks as they arrive."""
        try:
            self._consumer(self._arriving_blocks())
        finally:
            self._consumer_returned.set()

    def _arriving_blocks(self) -> Iterator[ImageBlock]:
        while (block := self._blocks.get()) is not None:
            yield block


class _Broadcaster:
    """Gathers a scan's images into blocks, and puts each block in every queue. Setting `cancelled` stops the scan."""

    def __init__(self, queues: Sequence[_ConsumerQueue]) -> None:
        self.cancelled = threading.Event()
        self._queues = queues
        self._block: ImageBlock = []
        self._block_bytes = 0

    def run_scan(self, scan: Callable[[ImageCallback], T]) -> T:
        """Returns the scan's result, and ends the queues whether it succeeds or fails."""
        try:
            result = scan(self._add_image)
            self._send_block()
            return result
        finally:
            for consumer_queue in self._queues:
                consumer_queue.put(None)

    def _add_image(self, image: ScannedImage) -> None:
        """Adds an image to the block, and sends the block once it is full. Raises CancelledError if `cancelled`."""
        if self.cancelled.is_set():
            raise CancelledError
        self._block.append(image)
        self._block_bytes += len(image.data)
        if len(self._block) == _MAX_BLOCK_IMAGES or self._block_bytes >= MAX_BLOCK_BYTES:
            self._send_block()

    def _send_block(self) -> None:
        if self._block:
            for consumer_queue in self._queues:
                consumer_queue.put(self._block)
        self._block = []
        self._block_bytes = 0
