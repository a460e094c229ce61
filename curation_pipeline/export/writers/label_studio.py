"""The export format `label_studio`: tasks for that labelling tool, whose answers `format: label_studio` reads back.

They are made from the table `review_queue`, in which a row is *flagged* if its label is probably a mistake, or from
`label_next`, which has the questions that are most worth asking. A *kind* of feedback is a rating, a pair or the like.
"""

import io
from pathlib import Path
from urllib.parse import quote

from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.options import Options
from curation_pipeline.export.writers.contents import suffix_by_content
from curation_pipeline.feedback.formats.label_studio.tasks import TaskCollection
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.decoding import decode_image

_SHOWN_BY_BROWSERS = (".jpg", ".png", ".webp", ".gif", ".avif", ".bmp")


def write_tasks(listing: Listing, folder: Path, options: Options) -> int:
    """Writes `<kind>.json` with the tasks and `<kind>.xml` with their page for each kind of feedback, and `images/`.

    Of the review queue, only the flagged rows become tasks. Returns the number of tasks. It raises ConfigError for any
    other table, and InputError if there is no task.
    """
    if listing.name not in ("review_queue", "label_next"):
        raise ConfigError("Label Studio tasks are made from review_queue or label_next. Name one with --table.")
    project = listing.project
    is_review = listing.name == "review_queue"
    tasks = TaskCollection(project.table("judgements"), project.config.feedback, is_review=is_review)
    image_folder = folder / "images"
    image_folder.mkdir(parents=True)
    for row, images in listing.read(row for row in listing.rows() if row.get("flagged", True)):
        file_names = [_save_for_browsers(image, image_folder) for image in images]
        tasks.add(row, [options.url_prefix + quote(f"{options.name}/images/{name}") for name in file_names])
    if not tasks:
        raise InputError("No judgement is flagged, so there is nothing to review.")
    for name, text in tasks.files().items():
        (folder / name).write_text(text, encoding="utf-8")
    return len(tasks)


def _save_for_browsers(image: StoredImage, folder: Path) -> str:
    """Writes an image under its id, as PNG if browsers cannot show its own type. Returns the file's name."""
    data = image.read()
    suffix = suffix_by_content(data)
    if suffix not in _SHOWN_BY_BROWSERS:
        png = io.BytesIO()
        decode_image(data).save(png, "PNG")
        data = png.getvalue()
        suffix = ".png"
    name = image.image_id + suffix
    (folder / name).write_bytes(data)
    return name
