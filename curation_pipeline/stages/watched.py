"""Versions of the files that a project reads, from their listings alone."""

import hashlib
from collections.abc import Callable, Iterable

import pyarrow.compute as pc

from curation_pipeline.feedback.decisions import decision_files
from curation_pipeline.feedback.formats.from_images import RatingFunction
from curation_pipeline.images.locations import stamp_of
from curation_pipeline.stages.run import Run
from curation_pipeline.store.files import read_record
from curation_pipeline.store.history import History
from curation_pipeline.store.tables import read_memo
from curation_pipeline.store.workdir import WORK_FORMAT

SCAN_FILE, MASK_LIST = "raw_images/scan.parquet", "judgements/attachments.json"
Stamps = Iterable[tuple[str, str]]


def _images(run: Run) -> Stamps:
    for source in run.inputs.listed:
        files = run.inputs.files(source)
        yield from files
        if not source.is_folder:
            plain = [file.name for file in files if not source.is_container(file.name)]
            yield from sorted(source.caption_files(plain, files).values())


def _linked_images(run: Run) -> Stamps:
    scan = read_memo(run.work.path / SCAN_FILE, ["source", "path", "status"])
    for row in scan.filter(pc.field("status") == "link").to_pylist() if scan else ():
        if source := run.inputs.sources.get(row["source"]):
            yield row["path"], stamp_of(source.locate(row["path"]))


def feedback_stamps(run: Run) -> Stamps:
    for format in run.inputs.formats:
        entry = format.settings
        if not format.reads_images:
            yield from (
                (f"{source.label}/{file.name}", file.stamp) for source, file in run.inputs.feedback_files(entry)
            )
        if entry.class_map:
            yield entry.class_map, stamp_of(str(run.config.resolve(entry.class_map)))
        if isinstance(format, RatingFunction):
            yield format.file.name, stamp_of(str(format.file))


def decision_stamps(run: Run) -> Stamps:
    return ((file.name, stamp_of(str(file))) for file in decision_files(run.config.root, run.config.review.decisions))


def mask_stamps(run: Run) -> Stamps:
    listed = (read_record(run.work.path / MASK_LIST, WORK_FORMAT) or {}).get("locations", [])
    return ((location, stamp_of(location)) for location in listed)


def _scorer(run: Run) -> Stamps:
    config = run.config
    files = [config.resolve(config.losses.score_file)] if config.losses.score_file else []
    for folder in filter(None, (config.losses.checkpoint, config.start_from)):
        files += sorted(config.resolve(folder).glob("*.*"))
    return ((file.name, stamp_of(str(file))) for file in files)


_WATCHED: dict[str, Callable[[Run], Stamps]] = {
    "the image files": _images,
    "the images that rows point to": _linked_images,
    "the feedback files": feedback_stamps,
    "the review decisions": decision_stamps,
    "the mask files": mask_stamps,
    "the encoder's files": lambda run: [("", run.encoder_spec.stamp())],
    "the scorer's files": _scorer,
    "the pinned checkpoint": lambda run: [("", str(History.load(run.work).by_hand))],
}
IMAGES, LINKED, FEEDBACK, DECISIONS, MASKS, ENCODER, SCORER, PIN = WATCHED = tuple(_WATCHED)
FOUND_BY_READING = (LINKED, MASKS)  # which files these are is known only once their stage has run


def watched_version(run: Run, what: str) -> str:
    """Those of the listed images are worked out once a run, as the listing is."""
    if what != IMAGES:
        return _version(_WATCHED[what](run))
    if IMAGES not in run.shared:
        run.shared[IMAGES] = _version(_images(run))
    return run.shared[IMAGES]


def _version(stamps: Stamps) -> str:
    hashed = hashlib.sha256()
    for name, stamp in stamps:
        hashed.update(f"{name}\0{stamp}\0".encode(errors="surrogateescape"))
    return hashed.hexdigest()[:16]
