"""The files outside the graph that assets read."""

from pathlib import Path

import pyarrow.compute as pc

from curation_pipeline.assets.engine.declaration import ExternalFiles, Stamps
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.hashing.code import helper_files
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.core.store.history import History
from curation_pipeline.core.store.layout import HEAD_WEIGHTS_FILE, MANIFEST_FILE, MASK_LIST_FILE, SCAN_FILE
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.tables import read_table_or_none
from curation_pipeline.core.store.undecodable import read_undecodable
from curation_pipeline.core.store.workdir import WORK_FORMAT
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.feedback.decisions.saved import project_decision_files
from curation_pipeline.feedback.formats.from_images import RatingFunction
from curation_pipeline.feedback.taken_back import read_taken_back
from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.locations import stamp_of, suffix
from curation_pipeline.images.scan import NON_IMAGE_SUFFIXES
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.mining.losses.user_function import scorer_code


def _images(run: Run) -> Stamps:
    for source in run.inputs.image_sources:
        files = run.inputs.files(source)
        yield from (file for file in files if _is_scanned(source, file.name))
        if not source.is_folder:
            plain = [file.name for file in files if not source.is_container(file.name)]
            yield from sorted(source.caption_files(plain, files).values())


def _is_scanned(source: ImageSource, name: str) -> bool:
    """False for what only lies among the images, such as the project file or a table of labels."""
    return suffix(name) not in NON_IMAGE_SUFFIXES or suffix(name) in CAPTION_SUFFIXES or source.is_container(name)


def _feedback_with_images(run: Run) -> Stamps:
    embedded = run.inputs.feedback_containers.items()
    return ((f"{source.label}/{file.name}", file.stamp) for source, files in embedded for file in files)


def _linked_images(run: Run) -> Stamps:
    scan = read_table_or_none(run.work.path / SCAN_FILE, ["source", "path", "status"])
    for row in scan.filter(pc.field("status") == "link").to_pylist() if scan else ():
        if source := run.inputs.sources.get(row["source"]):
            yield row["path"], stamp_of(source.locate(row["path"]))


def _feedback(run: Run) -> Stamps:
    for format in run.inputs.formats:
        entry = format.settings
        if not format.reads_images:
            yield from ((f"{s.label}/{file.name}", file.stamp) for s, file in run.inputs.feedback_files(entry))
        if entry.class_map:
            yield entry.class_map, stamp_of(str(run.config.resolve(entry.class_map)))
        if isinstance(format, RatingFunction):
            yield from _users_code(format.file)


def _rating_functions(run: Run) -> list[Path]:
    return [format.file for format in run.inputs.formats if isinstance(format, RatingFunction)]


def _decisions(run: Run) -> Stamps:
    return ((file.name, stamp_of(str(file))) for file in project_decision_files(run.config))


def _taken_back(run: Run) -> Stamps:
    return ((name, str(count)) for name, count in sorted(read_taken_back(run.config.answers_path).items()))


def _encoder(run: Run) -> Stamps:
    """Without options such as `detail`, which are settings and change no file."""
    config = run.config
    spec = run.encoder_spec if config.checkpoint else EncoderSpec.side_by_side(config.encoders, config.root)
    return [("", spec.stamp())]


def _masks(run: Run) -> Stamps:
    listed = (read_record(run.work.path / MASK_LIST_FILE, WORK_FORMAT) or {}).get("locations", [])
    return ((location, stamp_of(run.inputs.with_login(location))) for location in listed)


def _undecodable(run: Run) -> Stamps:
    return sorted((row["image_id"], row["reason"]) for row in read_undecodable(run.work).to_pylist())


def _scorer(run: Run) -> Stamps:
    if score_file := run.config.losses.score_file:
        yield from _users_code(run.config.resolve(score_file))
    yield from _checkpoint(run, run.config.losses.checkpoint)


def _checkpoint(run: Run, folder: str | None) -> Stamps:
    """By content, so that a copy retrains nothing. The manifest holds the hash of a fine-tuned encoder."""
    return _contents(
        [run.config.resolve(folder) / name for name in (MANIFEST_FILE, HEAD_WEIGHTS_FILE)] if folder else []
    )


def _given_checkpoint(run: Run) -> Stamps:
    return _checkpoint(run, str(run.given_checkpoint.absolute()) if run.given_checkpoint else None)


def _users_code(file: Path) -> Stamps:
    return _contents([file, *(helper_files(file) if file.is_file() else ())])


def _contents(files: list[Path]) -> Stamps:
    return ((file.name, file_digest(file) if file.is_file() else "missing") for file in files)


IMAGES = ExternalFiles("the image files", _images)
FEEDBACK_WITH_IMAGES = ExternalFiles("the feedback files that may hold images", _feedback_with_images)
LINKED_IMAGES = ExternalFiles("the images that rows point to", _linked_images, found_by_reading=True)
FEEDBACK = ExternalFiles("the feedback files", _feedback, user_code=_rating_functions)
DECISIONS = ExternalFiles("the review decisions", _decisions)
TAKEN_BACK = ExternalFiles("the answers that were taken back", _taken_back)
MASKS = ExternalFiles("the mask files", _masks, found_by_reading=True)
UNDECODABLE = ExternalFiles("the list of images that fail to decode", _undecodable, found_by_reading=True)
ENCODER = ExternalFiles("the encoder's files", _encoder)
SCORER = ExternalFiles(
    "the scorer's files", _scorer, user_code=lambda run: scorer_code(run.config.losses, run.config.root)
)
STARTING_HEAD = ExternalFiles("the head to start from", lambda run: _checkpoint(run, run.config.start_from))
GIVEN_CHECKPOINT = ExternalFiles("the checkpoint to score with", _given_checkpoint)
PIN = ExternalFiles("the choice of checkpoint", lambda run: [("", str(History.load(run.work).by_hand))], in_key=False)
TEMPLATES = ExternalFiles(
    "its templates", lambda _: _contents(sorted(Path(__file__).parents[1].glob("evaluation/report/templates/*")))
)
