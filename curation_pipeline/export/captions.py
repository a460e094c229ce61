"""Finding the user's own text for each exported row.

A *caption* is that text, untouched. A row's `prompt` is only what the model read of it, without quality tags such as
"best quality".
"""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.text import decode_text
from curation_pipeline.export.listing import Row
from curation_pipeline.feedback.texts import as_text
from curation_pipeline.images.captions import CAPTION_SUFFIXES, prompt_from_caption
from curation_pipeline.images.locations import stem
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.sources import ImageSource


class Captions:
    """The captions of a project's image files.

    A file is known by its image id and its path, since identical files may have different captions.
    """

    def __init__(self, raw_images: pa.Table, sources: Mapping[str, ImageSource]) -> None:
        self._sources = sources
        self._files = raw_images.select(["image_id", "path", "caption", "source", "file", "member"])
        ids_and_paths = zip(raw_images["image_id"].to_pylist(), raw_images["path"].to_pylist(), strict=True)
        has_caption = pc.is_valid(raw_images["caption"]).to_numpy()
        self._positions = {key: position for position, key in enumerate(ids_and_paths) if has_caption[position]}

    def for_file(self, image_id: str, path: str) -> str | None:
        """Returns an image file's caption, or None if it has none."""
        position = self._positions.get((image_id, path))
        return None if position is None else self._files["caption"][position].as_py()

    def for_row(self, row: Row) -> str | None:
        """Returns the caption that a row's images share.

        It is the row's prompt instead if they have none in common, or were judged under another text.
        """
        captions = {self.for_file(*file) for file in zip(row["image_ids"], row["paths"], strict=True)}
        shared_caption = captions.pop() if len(captions) == 1 else None
        prompt = row["prompt"]
        if shared_caption is None:
            return prompt
        if prompt and _as_the_model_reads(prompt) != _as_the_model_reads(shared_caption):
            return prompt
        return shared_caption

    def caption_file_bytes(self, image_id: str, path: str) -> bytes | None:
        """Returns what to write as an image file's caption file, or None if it has no caption.

        If the caption came from a file on this machine that still says the same, it is that file's very bytes, in
        whatever encoding they are. Otherwise it is the caption in UTF-8.
        """
        position = self._positions.get((image_id, path))
        if position is None:
            return None
        (file,) = self._files.slice(position, 1).to_pylist()
        for caption_file in self._local_caption_files(file):
            content = caption_file.read_bytes()
            if decode_text(content, errors="replace").text.strip() == file["caption"].strip():
                return content
        return file["caption"].encode()

    def _local_caption_files(self, file: Row) -> list[Path]:
        """Returns the caption files beside an image, given its row of `raw_images`.

        An image inside a tar or Parquet file, or behind a URL, has none.
        """
        if file["member"] is not None or file["source"] not in self._sources:
            return []
        location = self._sources[file["source"]].locate(file["file"])
        if is_url(location):
            return []
        candidates = [Path(stem(location) + suffix) for suffix in CAPTION_SUFFIXES]
        return [candidate for candidate in candidates if candidate.is_file()]


def _as_the_model_reads(text: str) -> str:
    """Returns a text as it would be for a prompt, so that two can be compared whatever their tags and spacing."""
    return as_text(prompt_from_caption(text) or "")
