"""Images as their own bytes: in a folder, or in WebDataset tars."""

import io
import json
import posixpath
import re
import tarfile
from contextlib import ExitStack
from pathlib import Path

from curation_pipeline.export.options import Options
from curation_pipeline.images.locations import suffix
from curation_pipeline.images.structure import IMAGE_SUFFIXES, open_image
from curation_pipeline.listing import Listing, Row

_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*\\]')
_LONGEST_NAME = 200  # bytes


def true_suffix(data: bytes) -> str:
    name = (open_image(data).format or "").lower()
    return {"jpeg": ".jpg", "mpo": ".jpg", "jpeg2000": ".jp2"}.get(name, f".{name}")


def plain_fields(row: Row) -> Row:
    """Without the mask's bytes, and without lists that only repeat a single image's id and path."""
    return {
        name: value
        for name, value in row.items()
        if name not in ("mask", *(("image_ids", "paths") if "path" in row else ()))
    }


class _Names:
    """Paths from tables and tars are labels: here they become safe, distinct names inside the folder."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, str], str] = {}
        self._stems: set[str] = set()

    def of(self, path: str, image_id: str, data: bytes) -> str:
        if (path, image_id) not in self._given:
            parts = (_UNSAFE.sub("_", part).lstrip(".").rstrip(". ") for part in path.split("/"))
            known = suffix(path) in IMAGE_SUFFIXES
            name = "/".join(part for part in parts if part) or image_id
            stem, ending = posixpath.splitext(name) if known and suffix(name) else (name, true_suffix(data))
            *folders, base = (part.encode()[:_LONGEST_NAME].decode(errors="ignore") for part in stem.split("/"))
            stem = "/".join(
                [
                    *(folder + "_" * bool(suffix(folder) in (*IMAGE_SUFFIXES, ".txt", ".jsonl")) for folder in folders),
                    base,
                ]
            )
            while stem.casefold() in self._stems:  # by stem, since captions go beside them
                stem += f"-{image_id[:8]}"
            self._stems.add(stem.casefold())
            self._given[path, image_id] = stem + ending
        return self._given[path, image_id]


def write_folder(listing: Listing, folder: Path, options: Options) -> int:
    """With `metadata.jsonl`, as the `imagefolder` loader of `datasets` reads it, and each prompt beside its image."""
    folder.mkdir()
    names, count, single = _Names(), 0, all(len(row["image_ids"]) == 1 for row in listing.rows())
    with (folder / "metadata.jsonl").open("w", encoding="utf-8") as metadata:
        for row, images in listing.read():
            files = []
            for path, image in zip(row["paths"], images, strict=True):
                data = image.read()
                files.append(names.of(path, image.image_id, data))
                _write_once(folder / files[-1], data)
                if row["prompt"]:
                    _write_once((folder / files[-1]).with_suffix(".txt"), row["prompt"].encode())
            record: Row = ({"file_name": files[0]} if single else {"file_names": files}) | plain_fields(row)
            if row.get("mask"):
                record["mask"] = names.of(f"masks/{row['sample_id'][:16]}.png", row["sample_id"], row["mask"])
                _write_once(folder / record["mask"], row["mask"])
            metadata.write(json.dumps(record, ensure_ascii=False) + "\n")
            count += 1
    return count


def _write_once(path: Path, data: bytes) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def write_webdataset(listing: Listing, target: Path, options: Options) -> int:
    """One tar if the destination is named so, else a folder of shards. Several images are `<key>.0.jpg` and so on."""
    one_file, count, shards = options.name.lower().endswith(".tar"), 0, 0
    if not one_file:
        target.mkdir()
    with ExitStack() as held:
        archive = None
        for row, images in listing.read():
            if archive is None or (archive.offset >= options.shard_bytes and not one_file):
                held.close()
                archive = held.enter_context(
                    tarfile.open(target if one_file else target / f"shard-{shards:05}.tar", "w")
                )
                shards += 1
            members: dict[str, bytes | None] = {}
            for position, data in enumerate(image.read() for image in images):
                members[(f".{position}" if len(images) > 1 else "") + true_suffix(data)] = data
            members |= {".mask.png": row.get("mask"), ".txt": (row["prompt"] or "").encode()}
            for ending, content in (members | {".json": json.dumps(plain_fields(row)).encode()}).items():
                if content:
                    info = tarfile.TarInfo(f"{count:09}{ending}")
                    info.size = len(content)
                    archive.addfile(info, io.BytesIO(content))
            count += 1
    return count
