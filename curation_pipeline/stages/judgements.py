"""`judgements`: every piece of feedback, matched to its images and given a split."""

from collections import Counter
from collections.abc import Mapping

import pyarrow.compute as pc

from curation_pipeline.feedback.decisions import decision_files
from curation_pipeline.feedback.judgements import REJECTED
from curation_pipeline.feedback.reading import read_feedback
from curation_pipeline.stages.raw_images import ROWS
from curation_pipeline.stages.run import Result, Run, code_version
from curation_pipeline.stages.watched import MASK_LIST, decision_stamps, feedback_stamps, mask_stamps
from curation_pipeline.store.files import write_record
from curation_pipeline.store.workdir import WORK_FORMAT, Output

DETAILS, STANDINGS = "details", "standings"
_MEMO = "judgements/memo"
_SHOWN = ["source", "row", "kind", "aspect", "label", "prompt", "split", "status", "reason"]


def judgements(run: Run, raw_images: Output, earlier: Output | None = None) -> Output:
    """`earlier` is the output to take over from, where it is not this work folder's latest."""
    # Which mask files the feedback names is known only from reading it, so the last list stands in.
    config, depends_on = run.config, _depends_on(run, raw_images)
    if found := run.reuse("judgements", [depends_on, list(mask_stamps(run))]):
        return found
    read = read_feedback(
        run.inputs,
        raw_images.table(),
        raw_images.table(ROWS),
        feedback=config.feedback,
        split=config.split,
        decisions=decision_files(config.root, config.review.decisions),
        root=config.root,
        unlabelled_samples=config.losses.is_users_own,
        memo=run.work.path / _MEMO,
        code=code_version(),
        earlier_records=_records_by_file(earlier or run.work.latest("judgements")),
    )
    shown = read.table.select(_SHOWN)
    preview = shown.filter(pc.field("status") == REJECTED) if read.metadata[REJECTED] else shown
    result = Result(read.table, read.metadata, {DETAILS: read.details, STANDINGS: read.standings}, preview)
    write_record(run.work.path / MASK_LIST, {"locations": sorted(read.attachments)}, WORK_FORMAT)
    return run.output("judgements", [depends_on, sorted(read.attachments.items())], result)


def _records_by_file(earlier: Output | None) -> Mapping[str, int]:
    """An earlier release did not count them, so there the rows of each source stand in."""
    if earlier is None:
        return {}
    return earlier.metadata.get("records_by_file") or Counter(earlier.table(columns=["source"])["source"].to_pylist())


def _depends_on(run: Run, raw_images: Output) -> list[object]:
    config, stamps = run.config, [*feedback_stamps(run), *decision_stamps(run)]
    settings = config.model_dump(mode="json", include={"feedback", "split"})
    return [raw_images.version, settings, stamps, config.losses.is_users_own]
