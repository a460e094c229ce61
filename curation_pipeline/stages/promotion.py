"""Whether a newly trained candidate takes the place of the checkpoint in use."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from curation_pipeline.errors import ConfigError
from curation_pipeline.feedback.splits import VAL
from curation_pipeline.stages.checks import Verdict
from curation_pipeline.stages.embeddings import stored_encoder
from curation_pipeline.stages.learning import Learning
from curation_pipeline.store.history import Entry, History, now
from curation_pipeline.store.workdir import Output

_RESAMPLES = 400


class _Decision(NamedTuple):
    promoted: bool
    reason: str
    change: str = ""


class _Contest(NamedTuple):
    """Two checkpoints on one source's validation rows."""

    sign: int  # of the candidate's lead, where its whole 95% interval lies on one side of zero
    images: int
    text: str


def promote(learning: Learning, candidate: Output, basis: Mapping[str, str]) -> Output:
    """The checkpoint to use, with the decision in its metadata. `candidate` is stored."""
    work, history = learning.run.work, History.load(learning.run.work)
    current, last = history.output(work, history.current), history.entries[-1] if history.entries else None
    same = last if last and last.version == candidate.version else None
    if not (current and same and same.data == learning.version):
        decided = _decide(learning, history, current, candidate, basis)
        entry = Entry(
            version=candidate.version,
            key=candidate.key,
            trained=same.trained if same else now(),
            basis=dict(basis),
            data="" if history.pinned else learning.version,
            **decided._asdict(),
        )
        history.entries[len(history.entries) - bool(same) :] = [entry]
        if decided.promoted:
            history.current = candidate.version
        history.save(work)
    used, entry = candidate if history.current == candidate.version or current is None else current, history.entries[-1]
    decision = {"candidate": candidate.version, "promoted": used is candidate, "promotion": entry.reason}
    decision |= {"change": entry.change, "pinned": history.pinned}
    return replace(used, metadata=used.metadata | {n: candidate.metadata[n] for n in ("computed", "reused")} | decision)


def promotion_verdict(checkpoint: Output) -> Verdict:
    metadata = checkpoint.metadata
    if metadata.get("promoted", True):
        return Verdict("pass", metadata.get("promotion", "Nothing was trained."))
    what = f"The candidate {metadata['candidate']} is not used" if metadata["candidate"] else "Nothing was trained"
    return Verdict("warn", f"{what}, and {checkpoint.version} stays. {metadata['promotion']}")


def _decide(
    learning: Learning, history: History, current: Output | None, candidate: Output, basis: Mapping[str, str]
) -> _Decision:
    entry = history.entry(history.current)
    if current is None or entry is None:
        if history.pinned and history.current != candidate.version:
            raise ConfigError(
                f"The pinned checkpoint {history.current} is missing or damaged. Restore it, or run 'curation unpin'."
            )
        reason = "There was no checkpoint to compare it with."
        return _Decision(True, reason, reason if history.entries else "This is the project's first checkpoint.")
    if current.version == candidate.version:
        return _Decision(True, entry.reason if entry.promoted else "It is the checkpoint in use.", entry.change)
    changed = [name for name, version in basis.items() if entry.basis.get(name, version) != version]
    if history.pinned:
        if "encoder" in changed:
            raise ConfigError(
                f"The pinned checkpoint {current.version} needs another encoder. Run 'curation unpin', "
                "or set 'encoder' back."
            )
        return _Decision(False, "Another checkpoint is pinned.")
    contests = [] if changed or not learning.judgements.metadata[VAL] else list(_contests(learning, current, candidate))
    if worse := [own.text for own in contests if own.sign < 0]:
        return _Decision(False, f"It is clearly worse on validation: {'; '.join(worse)}.")
    if "encoder" not in changed and (lost := list(_lost_skill(current, candidate))) and _can_score(learning, current):
        return _Decision(
            False, f"It is no better than chance: {'; '.join(lost)}. 'curation pin {candidate.version}' uses it anyway."
        )
    before, after = (own.metadata["training_rows"] for own in (current, candidate))
    change = f"This checkpoint replaces {current.version}. It learned from {after:,} judgements"
    change += ", as that one did." if before == after else f", and that one from {before:,}."
    if not contests:
        reason = "There is no validation data to compare it on."
        reason = f"The {' and the '.join(changed)} changed, so it was not compared." if changed else reason
        return _Decision(True, reason, f"{change} {reason}")
    telling = max(contests)
    verdict = "it is clearly better" if telling.sign else "there is no clear difference"
    return _Decision(
        True, "It is not clearly worse on validation.", f"{change} On validation {verdict}: {telling.text}."
    )


def _lost_skill(current: Output, candidate: Output) -> Iterator[str]:
    """Heads that worked and now do not. One that only slipped across the line, keeping half its lead, still does."""
    for name, summary in candidate.metadata["heads"].items():
        earlier, new = current.metadata["heads"].get(name), summary.get("skill")
        if earlier is None or summary.get("derived") or (new and new["beats_chance"]):
            continue
        lead = new["value"] - new["chance"] if new else 0.0
        found = (
            f"has {new['metric']} {new['value']:.3f}, where chance gives {new['chance']:.3f}"
            if new
            else "has too few labels"
        )
        if (old := earlier.get("skill")) and old["beats_chance"] and lead < (old["value"] - old["chance"]) / 2:
            yield f"{name.rpartition('/')[0]} {found}, and the checkpoint in use had {old['metric']} {old['value']:.3f}"
        # A checkpoint of format 1 has only its validation figures to show that it works.
        elif (
            "skill" not in earlier
            and lead < (max(earlier.get("validation", {}).values(), default=0) - (new or {}).get("chance", 0)) / 2
        ):
            yield f"{name.rpartition('/')[0]} {found}"


def _can_score(learning: Learning, current: Output) -> bool:
    from curation_pipeline.reward.checkpoint import Checkpoint

    needs_prompts = any(head.spec.prompts for head in Checkpoint.load(current.folder).heads)
    return not needs_prompts or stored_encoder(learning.prompt_embeddings) is not None


def _contests(learning: Learning, *stored: Output) -> Iterator[_Contest]:
    from curation_pipeline.reward.checkpoint import Checkpoint
    from curation_pipeline.reward.exam import held_out_exams
    from curation_pipeline.stages.checkpoint_vectors import vectors_for_rows

    validation = [(task, task.rows_of(VAL)) for task in learning.bench.tasks]
    predicted = []
    for use, output in zip(("current", "candidate"), stored, strict=True):
        checkpoint = Checkpoint.load(output.folder)
        embeddings = vectors_for_rows(learning, checkpoint, output.folder, use, validation)
        predicted.append([checkpoint.predict(task, embeddings, rows) for task, rows in validation])
    for (task, _), before, after in zip(validation, *predicted, strict=True):
        if before is None or after is None:
            continue
        for exam in held_out_exams(task, VAL, _RESAMPLES, these_prompts=True):
            if (lead := exam.lead([before], [after])).low is not None and lead.high is not None:
                old, new = (exam.headline_value([outputs]) for outputs in (before, after))
                metric = f"{task.aspect} {exam.headline} ({task.sources[exam.source].name})"
                text = f"{metric} is {new:.3f} against {old:.3f}, on {exam.images:,} images"
                yield _Contest((lead.low > 0) - (lead.high < 0), exam.images, text.replace(" nan", " undefined"))
