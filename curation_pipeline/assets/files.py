"""The files outside the pipeline that assets read, such as the user's images and labels.

Each function here lists one set of them as *stamps*: a file's name with any text that changes when the file does. That
is its size and time where hashing it would be slow, and otherwise its hash. An *asset*, or step of the pipeline, that
declares a set runs again when that listing changes.

A *container* is a file that holds many images, such as a tar. A *checkpoint* is a trained reward model, as a folder.
"""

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
from curation_pipeline.feedback.picks import PICKS_FILE
from curation_pipeline.feedback.taken_back import read_taken_back
from curation_pipeline.feedback.words import read_words
from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.locations import stamp_of, suffix
from curation_pipeline.images.scan import NON_IMAGE_SUFFIXES
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.mining.curation.selection_rule import SELECTION_FILE
from curation_pipeline.mining.losses.user_function import scorer_code

_REPORT_TEMPLATE_FOLDER = Path(__file__).parents[1] / "evaluation" / "report" / "templates"


def _image_stamps(run: Run) -> Stamps:
    """Lists the images, containers and captions of every source under the setting `images`."""
    for source in run.inputs.image_sources:
        files = run.inputs.files(source)
        yield from (file for file in files if _is_scanned(source, file.name))
        if not source.is_folder:  # a glob or a single file does not list the captions beside its images
            loose_files = [file.name for file in files if not source.is_container(file.name)]
            yield from sorted(source.caption_files(loose_files, files).values())


def _is_scanned(source: ImageSource, name: str) -> bool:
    """Whether `raw_images` reads this file. False for what only lies among the images, such as a table of labels."""
    return suffix(name) not in NON_IMAGE_SUFFIXES or suffix(name) in CAPTION_SUFFIXES or source.is_container(name)


def _feedback_container_stamps(run: Run) -> Stamps:
    """Lists the feedback files that may have images inside, such as Pick-a-Pic's Parquet files."""
    for source, files in run.inputs.feedback_containers.items():
        for file in files:
            yield f"{source.label}/{file.name}", file.stamp


def _linked_image_stamps(run: Run) -> Stamps:
    """Lists the image files that the rows of containers name by path, as the last scan found them."""
    scan = read_table_or_none(run.work.path / SCAN_FILE, ["source", "path", "status"])
    if not scan or "link" not in scan["status"].unique().to_pylist():  # asked first, as filtering imports pandas
        return
    for row in scan.filter(pc.field("status") == "link").to_pylist():
        if source := run.inputs.sources.get(row["source"]):
            yield row["path"], stamp_of(source.locate(row["path"]))


def _feedback_stamps(run: Run) -> Stamps:
    """Lists, for each item under `feedback`, its label files, file of class names and rating function's code."""
    for format in run.inputs.formats:
        entry = format.settings
        if not format.reads_images:
            for source, file in run.inputs.feedback_files(entry):
                yield f"{source.label}/{file.name}", file.stamp
        if entry.class_map:
            yield entry.class_map, stamp_of(str(run.config.resolve(entry.class_map)))
        if isinstance(format, RatingFunction):
            yield from _user_code_stamps(format.file)


def _rating_function_files(run: Run) -> list[Path]:
    """Returns the Python files of the user's functions that rate each image in place of a file of labels."""
    return [format.file for format in run.inputs.formats if isinstance(format, RatingFunction)]


def _decision_stamps(run: Run) -> Stamps:
    """Lists the files in which a reviewer's decisions to keep, fix or drop labels are saved."""
    return ((file.name, stamp_of(str(file))) for file in project_decision_files(run.config))


def _taken_back_stamps(run: Run) -> Stamps:
    """Lists each of the app's answer files, with the number of answers that were undone in it."""
    counts_by_file = read_taken_back(run.config.answers_path)
    return ((name, str(count)) for name, count in sorted(counts_by_file.items()))


def _pick_stamps(run: Run) -> Stamps:
    """Lists the files in which the app keeps the picks and rejects, and the chosen selection, if it has written any."""
    paths = [run.config.answers_path / name for name in (PICKS_FILE, SELECTION_FILE)]
    return _content_stamps([path for path in paths if path.is_file()])


def _word_stamps(run: Run) -> Stamps:
    """Lists each aspect for which the user has typed in the app what they like or dislike, with those words."""
    return ((aspect, repr(tuple(words))) for aspect, words in read_words(run.config).items())


def _encoder_stamps(run: Run) -> Stamps:
    """Gives one stamp for the encoders' weights. Settings such as `detail` are left out: they change no file."""
    config = run.config
    spec = run.encoder_spec if config.checkpoint else EncoderSpec.side_by_side(config.encoders, config.root)
    return [("", spec.stamp())]


def _mask_stamps(run: Run) -> Stamps:
    """Lists the mask images that the feedback named when it was last read."""
    record = read_record(run.work.path / MASK_LIST_FILE, WORK_FORMAT) or {}
    return ((location, stamp_of(run.inputs.with_login(location))) for location in record.get("locations", []))


def _undecodable_stamps(run: Run) -> Stamps:
    """Lists the images that passed the scan and then failed to decode, each with the reason."""
    return sorted((row["image_id"], row["reason"]) for row in read_undecodable(run.work).to_pylist())


def _scorer_stamps(run: Run) -> Stamps:
    """Lists the user's score file or the checkpoint that gives the losses, where the settings name one."""
    losses = run.config.losses
    if losses.score_file:
        yield from _user_code_stamps(run.config.resolve(losses.score_file))
    if losses.checkpoint:
        yield from _checkpoint_stamps(run.config.resolve(losses.checkpoint))


def _starting_head_stamps(run: Run) -> Stamps:
    """Lists the imported checkpoint that the setting `start_from` names."""
    return _checkpoint_stamps(run.config.resolve(run.config.start_from)) if run.config.start_from else ()


def _given_checkpoint_stamps(run: Run) -> Stamps:
    """Lists the checkpoint that the setting `checkpoint` names."""
    return _checkpoint_stamps(run.given_checkpoint) if run.given_checkpoint else ()


def _pin_stamps(run: Run) -> Stamps:
    """Gives one stamp that changes when the user pins, unpins or rolls back a checkpoint."""
    return [("", str(History.load(run.work).by_hand))]


def _report_template_stamps(_: Run) -> Stamps:
    return _content_stamps(sorted(_REPORT_TEMPLATE_FOLDER.iterdir()))


def _checkpoint_stamps(folder: Path) -> Stamps:
    """Lists a checkpoint's manifest and weights by their hashes, so that moving or copying it retrains nothing.

    A fine-tuned encoder's weights need no stamp of their own, since the manifest changes with them.
    """
    return _content_stamps([folder / MANIFEST_FILE, folder / HEAD_WEIGHTS_FILE])


def _user_code_stamps(file: Path) -> Stamps:
    """Lists a Python file of the user's, with those of their own modules that it imports."""
    imported_files = helper_files(file) if file.is_file() else []
    return _content_stamps([file, *imported_files])


def _content_stamps(files: list[Path]) -> Stamps:
    """Lists the files by name, each with the SHA-256 of its content, or "missing"."""
    return ((file.name, file_digest(file) if file.is_file() else "missing") for file in files)


IMAGES = ExternalFiles("the image files", _image_stamps)
FEEDBACK_WITH_IMAGES = ExternalFiles("the feedback files that may hold images", _feedback_container_stamps)
LINKED_IMAGES = ExternalFiles("the images that rows point to", _linked_image_stamps, found_by_reading=True)
FEEDBACK = ExternalFiles("the feedback files", _feedback_stamps, user_code=_rating_function_files)
DECISIONS = ExternalFiles("the review decisions", _decision_stamps)
TAKEN_BACK = ExternalFiles("the answers that were taken back", _taken_back_stamps)
PICKS = ExternalFiles("the picks or the selection in the app", _pick_stamps)
WORDS = ExternalFiles("the words for what you like", _word_stamps)
MASKS = ExternalFiles("the mask files", _mask_stamps, found_by_reading=True)
UNDECODABLE = ExternalFiles("the list of images that fail to decode", _undecodable_stamps, found_by_reading=True)
ENCODER = ExternalFiles("the encoder's files", _encoder_stamps)
SCORER = ExternalFiles(
    "the scorer's files", _scorer_stamps, user_code=lambda run: scorer_code(run.config.losses, run.config.root)
)
STARTING_HEAD = ExternalFiles("the head to start from", _starting_head_stamps)
GIVEN_CHECKPOINT = ExternalFiles("the checkpoint to score with", _given_checkpoint_stamps)
PIN = ExternalFiles("the choice of checkpoint", _pin_stamps, in_key=False)
TEMPLATES = ExternalFiles("its templates", _report_template_stamps)
