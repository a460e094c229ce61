"""`curation check`: reading the images and the feedback as a run would, but into a scratch folder.

It runs the pipeline's first two steps, or *assets*: `raw_images`, which lists and checks the images, and `judgements`,
which reads the feedback into a row for each answer. A row that is *set aside* is sound, but is not used.
"""

import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from curation_pipeline.assets.checks import CheckResult, check_rejected_share
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.step import run_step
from curation_pipeline.assets.engine.stores import TableStore
from curation_pipeline.assets.judgements import judgements
from curation_pipeline.assets.raw_images import raw_images
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.layout import SCAN_FILE
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.core.text import decode_text
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.splits.assignment import SPLITS
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import read_location, suffix
from curation_pipeline.images.remote import is_url

_MAX_REASONS_SHOWN = 10


def check_project(config: ProjectConfig) -> list[CheckResult]:
    """Returns what a run would make of the project's images and feedback: counts, warnings and blocking errors.

    It loads no model, and changes nothing in the project. An error that would stop a run is raised.
    """
    with tempfile.TemporaryDirectory() as scratch:
        scratch_config = _config_for_scratch_folder(config, scratch)
        run = Run(scratch_config)
        store = _ScratchStore(scratch_config, config)
        images = store.publish(run_step(raw_images, run, store, Accelerator(config.compute), {}))
        feedback = store.publish(run_step(judgements, run, store, Accelerator(config.compute), {"raw_images": images}))

        results = _check_images(config, images) + _check_encodings(run)
        if config.checkpoint:
            encoder = run.encoder_spec.text
            message = f"The checkpoint {config.checkpoint} gives the scores, with its own encoder {encoder}."
            results.append(CheckResult("pass", message))
        if records := feedback.table().to_pylist():
            results += _check_feedback(config, feedback, records)
        elif not config.checkpoint:
            results.append(CheckResult("warn", "There is no feedback, so images will be embedded and nothing trained."))
    return results


class _ScratchStore(TableStore):
    """Writes to the scratch folder, but follows on from the project's own last outputs, as a run would."""

    def __init__(self, scratch_config: ProjectConfig, project_config: ProjectConfig) -> None:
        super().__init__(scratch_config)
        self._project_work = WorkFolder(project_config.work_path)

    def latest(self, asset: str) -> Output | None:
        """Returns the asset's last output in the project's own work folder, or None."""
        return self._project_work.latest(asset)


def _config_for_scratch_folder(config: ProjectConfig, scratch: str) -> ProjectConfig:
    """Returns the settings with `scratch` as their work folder, into which it copies the last scan of the images."""
    last_scan = config.work_path / SCAN_FILE
    if last_scan.exists():  # so that unchanged files are not hashed again
        Path(scratch, SCAN_FILE).parent.mkdir()
        shutil.copyfile(last_scan, Path(scratch, SCAN_FILE))
    review = config.review.override({"duplicate_cosine": 1})  # looking for near duplicates would decode every image
    return config.model_copy(update={"workdir": scratch, "cache": str(config.cache_path), "review": review})


def _check_images(config: ProjectConfig, images: Output) -> list[CheckResult]:
    """Says how many image files are rejected, and why the first few are."""
    summary = check_rejected_share(config, images, "image files", "raw_images")
    reasons = [f"{file['path']}: {file['reason']}" for file in images.table().to_pylist() if file["reason"]]
    return [summary, *_further_reasons(reasons)]


def _check_feedback(config: ProjectConfig, feedback: Output, records: list[dict[str, Any]]) -> list[CheckResult]:
    """Says how many feedback records are rejected, set aside and in each split. `records` are the output's rows."""
    results = [check_rejected_share(config, feedback, "feedback records", "judgements")]
    results += _further_reasons([record["reason"] for record in records if record["status"] == "rejected"])
    results += _split_counts(records)
    if feedback.metadata["hashed_splits"]:
        message = "A run may move some of these to another split, to keep the versions of one picture together."
        results.append(CheckResult("pass", message))
    set_aside = Counter(record["reason"] for record in records if record["status"] == "set_aside")
    results += [CheckResult("pass", f"{count:,} set aside: {reason}") for reason, count in set_aside.items()]
    if note := feedback.metadata.get("note"):
        results.append(CheckResult("warn", note))
    if not feedback.metadata["train"]:
        results.append(CheckResult("warn", "No judgement is in the training split, so nothing will be trained."))
    return results


def _further_reasons(reasons: list[str]) -> list[CheckResult]:
    """Returns the second to the tenth reason as warnings. The summary of rejections quotes the first."""
    return [CheckResult("warn", reason) for reason in reasons[1:_MAX_REASONS_SHOWN]]


def _split_counts(records: list[dict[str, Any]]) -> list[CheckResult]:
    """Returns lines such as "stars.csv (rating, quality): 80 train, ...", which count the usable judgements by split.

    There is one for each source of feedback, kind of answer and aspect, which is what is judged.
    """
    counts: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        if record["status"] == "ok":
            counts[record["source"], record["kind"], record["aspect"]][record["split"]] += 1
    results = []
    for (source, kind, aspect), by_split in counts.items():
        in_words = ", ".join(f"{by_split[split]:,} {split}" for split in SPLITS)
        results.append(CheckResult("pass", f"{source} ({kind}, {aspect}): {in_words}"))
    return results


def _check_encodings(run: Run) -> list[CheckResult]:
    """Warns, once for each encoding, of text files that are not Unicode. `judgements` warns of the feedback files."""
    files_by_encoding = defaultdict(list)
    for location in _text_files(run):
        with suppress(Rejected):
            decoded = decode_text(read_location(location), errors="replace")
            if not decoded.is_unicode:
                files_by_encoding[decoded.encoding].append(location)
    results = []
    for encoding, (first, *others) in files_by_encoding.items():
        subject = f"{first}, like {len(others):,} more," if others else first
        message = f"{subject} is not Unicode and was read as {encoding}. If that is wrong, save it as UTF-8."
        results.append(CheckResult("warn", message))
    return results


def _text_files(run: Run) -> Iterator[str]:
    """Yields the locations of the project file, the feedback's `class_map` files, and the local caption files."""
    config = run.config
    yield str(config.file)
    yield from dict.fromkeys(str(config.resolve(entry.class_map)) for entry in config.feedback if entry.class_map)
    for source in run.inputs.image_sources:
        files = run.inputs.files(source)
        images = [file.name for file in files if suffix(file.name) in IMAGE_SUFFIXES]
        if images and not is_url(source.locate(images[0])):
            yield from (source.locate(file.name) for file in source.caption_files(images, files).values())
