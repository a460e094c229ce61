"""`curation check`: reads the images and the feedback as a run would, into a scratch folder."""

import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from curation_pipeline.assets.checks import CheckResult, check_rejected_share
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.step import run_step
from curation_pipeline.assets.engine.stores import TableStore
from curation_pipeline.assets.judgements import judgements
from curation_pipeline.assets.raw_images import raw_images
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.store.layout import SCAN_FILE
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.core.text import decode_text
from curation_pipeline.feedback.splits.assignment import SPLITS
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import read_location, suffix
from curation_pipeline.images.remote import is_url

_REASONS_SHOWN = 10


class _Trial(TableStore):
    """Writes to the scratch folder, but follows on from the project's own last outputs, as a run would."""

    def __init__(self, trial: ProjectConfig, project: ProjectConfig) -> None:
        super().__init__(trial)
        self._project = WorkFolder(project.work_path)

    def latest(self, asset: str) -> Output | None:
        return self._project.latest(asset)


def check_project(config: ProjectConfig) -> list[CheckResult]:
    """Raises the error that a run would stop with."""
    with tempfile.TemporaryDirectory() as scratch:
        # Looking for versions of a picture would decode every image.
        review = config.review.override({"duplicate_cosine": 1})
        trial = config.model_copy(update={"workdir": scratch, "cache": str(config.cache_path), "review": review})
        if (config.work_path / SCAN_FILE).exists():  # so that unchanged files are not hashed again
            Path(scratch, SCAN_FILE).parent.mkdir()
            shutil.copyfile(config.work_path / SCAN_FILE, Path(scratch, SCAN_FILE))
        run, store = Run(trial), _Trial(trial, config)
        images = store.publish(run_step(raw_images, run, store, Accelerator(config.compute), {}))
        feedback = store.publish(run_step(judgements, run, store, Accelerator(config.compute), {"raw_images": images}))
        found, files, rows = list[CheckResult](), images.table().to_pylist(), feedback.table().to_pylist()
        found.append(check_rejected_share(config, images, "image files", "raw_images"))
        found += [CheckResult("warn", f"{row['path']}: {row['reason']}") for row in files if row["reason"]][
            1:_REASONS_SHOWN
        ]
        found += _not_unicode(run)
        if config.checkpoint:
            about = (
                f"The checkpoint {config.checkpoint} gives the scores, with its own encoder {run.encoder_spec.text}."
            )
            found.append(CheckResult("pass", about))
        if config.checkpoint and not rows:
            return found
        if not rows:
            return [
                *found,
                CheckResult("warn", "There is no feedback, so images will be embedded and nothing trained."),
            ]
        found.append(check_rejected_share(config, feedback, "feedback records", "judgements"))
        found += [CheckResult("warn", row["reason"]) for row in rows if row["status"] == "rejected"][1:_REASONS_SHOWN]
    used = Counter((row["source"], row["kind"], row["aspect"], row["split"]) for row in rows if row["status"] == "ok")
    for source, kind, aspect in dict.fromkeys(key[:3] for key in used):
        counts = ", ".join(f"{used[source, kind, aspect, split]:,} {split}" for split in SPLITS)
        found.append(CheckResult("pass", f"{source} ({kind}, {aspect}): {counts}"))
    if feedback.metadata["hashed_splits"]:
        found.append(
            CheckResult("pass", "A run keeps the versions of one picture in one split, which can move some rows.")
        )
    for reason, count in Counter(row["reason"] for row in rows if row["status"] == "set_aside").items():
        found.append(CheckResult("pass", f"{count:,} set aside: {reason}"))
    if note := feedback.metadata.get("note"):
        found.append(CheckResult("warn", note))
    if not feedback.metadata["train"]:
        found.append(CheckResult("warn", "No judgement is in the training split, so nothing will be trained."))
    return found


def _not_unicode(run: Run) -> list[CheckResult]:
    """Feedback files speak for themselves, in the note of `judgements`."""
    by_encoding = defaultdict(list)
    for location in _text_files(run):
        with suppress(Rejected):
            decoded = decode_text(read_location(location), errors="replace")
            if not decoded.is_unicode:
                by_encoding[decoded.encoding].append(location)
    return [
        CheckResult(
            "warn",
            f"{files[0]}{f', like {len(files) - 1:,} more,' * (len(files) > 1)} is not Unicode and was read as "
            f"{encoding}. If that is wrong, save it as UTF-8.",
        )
        for encoding, files in by_encoding.items()
    ]


def _text_files(run: Run) -> Iterator[str]:
    """The project file, class maps, and the caption files on this machine."""
    config = run.config
    yield str(config.file)
    yield from dict.fromkeys(str(config.resolve(entry.class_map)) for entry in config.feedback if entry.class_map)
    for source in run.inputs.image_sources:
        files = run.inputs.files(source)
        images = [file.name for file in files if suffix(file.name) in IMAGE_SUFFIXES]
        if images and not is_url(source.locate(images[0])):
            yield from (source.locate(file.name) for file in source.caption_files(images, files).values())
