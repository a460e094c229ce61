"""The user's own text for each exported row. A row's `prompt` is only what the model read of it."""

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
    """A file is known by its id and its path, since identical files may have different captions."""

    def __init__(self, raw_images: pa.Table, sources: Mapping[str, ImageSource]) -> None:
        self._sources = sources
        self._files = raw_images.select(["image_id", "path", "caption", "source", "file", "member"])
        keys = zip(raw_images["image_id"].to_pylist(), raw_images["path"].to_pylist(), strict=True)
        captioned = pc.is_valid(raw_images["caption"]).to_numpy()
        self._rows = {key: row for row, key in enumerate(keys) if captioned[row]}

    def of_file(self, image_id: str, path: str) -> str | None:
        row = self._rows.get((image_id, path))
        return None if row is None else self._files["caption"][row].as_py()

    def of_row(self, row: Row) -> str | None:
        """Its images' caption. Where they have none in common, or were judged under another text, the row's prompt."""
        captions = {self.of_file(*file) for file in zip(row["image_ids"], row["paths"], strict=True)}
        caption = captions.pop() if len(captions) == 1 else None
        if caption is None or (row["prompt"] and _as_read(row["prompt"]) != _as_read(caption)):
            return row["prompt"]
        return caption

    def file_content(self, image_id: str, path: str) -> bytes | None:
        """In UTF-8; or, of a caption file on this machine, its very bytes, in whatever encoding they are."""
        if (row := self._rows.get((image_id, path))) is None:
            return None
        (file,) = self._files.slice(row, 1).to_pylist()
        if file["member"] is None and file["source"] in self._sources:
            location = self._sources[file["source"]].locate(file["file"])
            beside = [] if is_url(location) else [Path(stem(location) + ending) for ending in CAPTION_SUFFIXES]
            for content in (candidate.read_bytes() for candidate in beside if candidate.is_file()):
                if decode_text(content, errors="replace").text.strip() == file["caption"].strip():
                    return content
        return file["caption"].encode()


def _as_read(text: str) -> str:
    return as_text(prompt_from_caption(text) or "")
