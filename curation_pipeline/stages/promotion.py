"""Whether a newly trained candidate takes the place of the checkpoint in use."""

from collections.abc import Mapping
from dataclasses import replace

from curation_pipeline.errors import ConfigError
from curation_pipeline.feedback.splits import VAL
from curation_pipeline.stages.checks import Verdict
from curation_pipeline.stages.learning import Learning
from curation_pipeline.store.history import Entry, History, now
from curation_pipeline.store.workdir import Output

_RESAMPLES = 400


def promote(learning: Learning, candidate: Output, basis: Mapping[str, str]) -> Output:
    """The checkpoint to use, with the decision in its metadata. `candidate` is stored."""
    work, history = learning.run.work, History.load(learning.run.work)
    current, last = history.output(work, history.current), history.entries[-1] if history.entries else None
    same = last if last and last.version == candidate.version else None
    if not (current and same and same.data == learning.version):
        promoted, reason = _decide(learning, history, current, candidate, basis)
        data = "" if history.pinned else learning.version
        entry = Entry(
            version=candidate.version,
            key=candidate.key,
            trained=same.trained if same else now(),
            basis=dict(basis),
            promoted=promoted,
            reason=reason,
            data=data,
        )
        history.entries[len(history.entries) - bool(same) :] = [entry]
        if promoted:
            history.current = candidate.version
        history.save(work)
    used = candidate if history.current == candidate.version or current is None else current
    decision = {"candidate": candidate.version, "promoted": used is candidate, "promotion": history.entries[-1].reason}
    return replace(used, metadata=used.metadata | {n: candidate.metadata[n] for n in ("computed", "reused")} | decision)


def promotion_verdict(checkpoint: Output) -> Verdict:
    metadata = checkpoint.metadata
    if metadata.get("promoted", True):
        return Verdict("pass", metadata.get("promotion", "Nothing was trained."))
    return Verdict(
        "warn",
        f"The candidate {metadata['candidate']} is not used, and {checkpoint.version} stays. {metadata['promotion']}",
    )


def _decide(
    learning: Learning, history: History, current: Output | None, candidate: Output, basis: Mapping[str, str]
) -> tuple[bool, str]:
    entry = history.entry(history.current)
    if current is None or entry is None:
        if history.pinned and history.current != candidate.version:
            raise ConfigError(
                f"The pinned checkpoint {history.current} is missing or damaged. Restore it, or run 'curation unpin'."
            )
        return True, "There was no checkpoint to compare it with."
    if current.version == candidate.version:
        return True, entry.reason if entry.promoted else "It is the checkpoint in use."
    changed = [name for name, version in basis.items() if entry.basis.get(name, version) != version]
    if history.pinned:
        if "encoder" in changed:
            raise ConfigError(
                f"The pinned checkpoint {current.version} needs another encoder. Run 'curation unpin', "
                "or set 'encoder' back."
            )
        return False, "Another checkpoint is pinned."
    if changed:
        return True, f"The {' and the '.join(changed)} changed, so it was not compared."
    if not learning.judgements.metadata[VAL]:
        return True, "There is no validation data to compare it on."
    worse = _clearly_worse(learning, current, candidate)
    return (
        not worse,
        f"It is clearly worse on validation: {'; '.join(worse)}."
        if worse
        else "It is not clearly worse on validation.",
    )


def _clearly_worse(learning: Learning, *stored: Output) -> list[str]:
    """Sources on which the whole 95% interval of the second's lead lies below zero. Both see the same resamples."""
    from curation_pipeline.reward.checkpoint import Checkpoint
    from curation_pipeline.reward.metrics import by_source, compare
    from curation_pipeline.stages.checkpoint_vectors import vectors_for_rows

    validation = [(task, task.rows_of(VAL)) for task in learning.bench.tasks]
    predicted = []
    for use, output in zip(("current", "candidate"), stored, strict=True):
        checkpoint = Checkpoint.load(output.folder)
        embeddings = vectors_for_rows(learning, checkpoint, output.folder, use, validation)
        predicted.append([checkpoint.predict(task, embeddings, rows) for task, rows in validation])
    found = []
    for (task, rows), before, after in zip(validation, *predicted, strict=True):
        for source, own in by_source(task, rows) if before is not None and after is not None else ():
            old, new, lead = compare(task, own, before, after, _RESAMPLES)
            if lead.high is not None and lead.high < 0:
                metric = f"{task.aspect} {task.sources[source].kind.main_metric} ({task.sources[source].name})"
                found.append(f"{metric} is {new.value:.3f} against {old.value:.3f}, on {len(own):,} rows")
    return found
