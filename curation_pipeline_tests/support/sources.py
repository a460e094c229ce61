"""Sources and feedback, read as the first assets read them, with no encoder."""

import io
import tarfile

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.images.inventory import take_inventory
from curation_pipeline.images.sources import open_source
from curation_pipeline.images.streaming import source_parts
from curation_pipeline_tests.support.projects import encoded, picture


def png(seed):
    return encoded(picture(seed, size=(8, 8)))


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def pack(path, members):
    """`members` are pairs of a name and its content, in the archive's order."""
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def source_at(root, path, **settings):
    return open_source(ImageSourceSettings(path=path, **settings), root)


def inventory(root, path, **settings):
    source = source_at(root, path, **settings)
    return take_inventory([(source, source.files())], [], attachments=(), workers=1, scan_file=root / "scan.parquet")


def captions(root, path):
    return {row["path"]: row["caption"] for row in inventory(root, path).table.to_pylist()}


def streamed(root, path):
    return [row for part in source_parts(source_at(root, path)) for row in part.rows(range(1000))]
