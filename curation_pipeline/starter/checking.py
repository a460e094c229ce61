"""`curation check`: reads the images and the feedback as a run would, into a scratch folder."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.feedback.splits import SPLITS
from curation_pipeline.stages.checks import Verdict, rejected_share
from curation_pipeline.stages.judgements import judgements
from curation_pipeline.stages.raw_images import raw_images
from curation_pipeline.stages.run import Run
from curation_pipeline.stages.watched import SCAN_FILE
from curation_pipeline.store.workdir import WorkFolder

_REASONS_SHOWN = 10


def check_project(config: ProjectConfig) -> list[Verdict]:
    """Raises the error that a run would stop with."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(config.model_copy(update={"workdir": scratch, "cache": str(config.cache_path)}))
        if (config.work_path / SCAN_FILE).exists():  # so that unchanged files are not hashed again
            Path(scratch, SCAN_FILE).parent.mkdir()
            shutil.copyfile(config.work_path / SCAN_FILE, Path(scratch, SCAN_FILE))
        images = run.work.publish(raw_images(run))
        feedback = run.work.publish(judgements(run, images, WorkFolder(config.work_path).latest("judgements")))
        found, files, rows = list[Verdict](), images.table().to_pylist(), feedback.table().to_pylist()
        found.append(rejected_share(config, images, "image files", "raw_images"))
        found += [Verdict("warn", f"{row['path']}: {row['reason']}") for row in files if row["reason"]][
            1:_REASONS_SHOWN
        ]
        if not rows:
            return [*found, Verdict("warn", "There is no feedback, so images will be embedded and nothing trained.")]
        found.append(rejected_share(config, feedback, "feedback records", "judgements"))
        found += [Verdict("warn", row["reason"]) for row in rows if row["status"] == "rejected"][1:_REASONS_SHOWN]
    used = Counter((row["source"], row["kind"], row["aspect"], row["split"]) for row in rows if row["status"] == "ok")
    for source, kind, aspect in dict.fromkeys(key[:3] for key in used):
        counts = ", ".join(f"{used[source, kind, aspect, split]:,} {split}" for split in SPLITS)
        found.append(Verdict("pass", f"{source} ({kind}, {aspect}): {counts}"))
    for reason, count in Counter(row["reason"] for row in rows if row["status"] == "set_aside").items():
        found.append(Verdict("pass", f"{count:,} set aside: {reason}"))
    if note := feedback.metadata.get("note"):
        found.append(Verdict("warn", note))
    if not feedback.metadata["train"]:
        found.append(Verdict("warn", "No judgement is in the training split, so nothing will be trained."))
    return found
