"""The graph: each asset's inputs, description and stage. Dagster's assets are made from it."""

import inspect
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.stages import (
    curated_images,
    embeddings,
    evaluation,
    hard_subset,
    image_scores,
    judgements,
    label_next,
    raw_images,
    report,
    review_queue,
    reward_checkpoint,
    sample_losses,
)
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.reward_checkpoint import Mined
from curation_pipeline.stages.run import Run, code_version
from curation_pipeline.stages.watched import (
    DECISIONS,
    ENCODER,
    FEEDBACK,
    FOUND_BY_READING,
    IMAGES,
    LINKED,
    MASKS,
    PIN,
    SCORER,
    watched_version,
)
from curation_pipeline.store.files import digest
from curation_pipeline.store.workdir import Output

_LEARNING = ("judgements", "image_embeddings", "prompt_embeddings")
_MINED = ("sample_losses", "review_queue", "hard_subset")


@dataclass(frozen=True)
class Step:
    """What an asset's body gets: the run, its inputs by asset name, and its run configuration."""

    run: Run
    inputs: Mapping[str, Output]
    overrides: Mapping[str, Any]

    def __getitem__(self, asset: str) -> Output:
        return self.inputs[asset]

    @property
    def learning(self) -> Learning:
        return Learning(self.run, self["judgements"], self["image_embeddings"], self["prompt_embeddings"])

    @property
    def mined(self) -> Mined:
        return Mined(self["sample_losses"], self["review_queue"], self["hard_subset"])


@dataclass(frozen=True)
class Stage:
    body: Callable[[Step], Output]
    inputs: tuple[str, ...]
    after: tuple[str, ...] = ()  # assets that go first if they are in the run, but are not needed
    stores: str = "tables"
    overrides: str | None = None  # the section of the project file that one run may override
    uses_device: bool = False
    settings: tuple[str, ...] = ()  # the keys of the project file that it is the first to read
    watches: tuple[str, ...] = ()  # likewise, the files

    @property
    def description(self) -> str:
        return inspect.getdoc(self.body) or ""

    def __call__(self, step: Step) -> Output:
        started = time.monotonic()
        # Taken first, so that a file which changes during the work shows as stale.
        made_from = self.made_from(step.run, {name: output.version for name, output in step.inputs.items()})
        output = self.body(step)
        made_from |= {what: watched_version(step.run, what) for what in self.watches if what in FOUND_BY_READING}
        seconds = round(time.monotonic() - started, 3)
        return replace(output, metadata=output.metadata | {"seconds": seconds}, made_from=made_from)

    def made_from(self, run: Run, inputs: Mapping[str, str]) -> dict[str, str]:
        """A version of everything that the stage reads, under a name for people."""
        settings = run.config.model_dump(include=set(self.settings))
        return {
            **inputs,
            **{f"the setting '{name}'": digest(repr(value))[:16] for name, value in settings.items()},
            **{what: watched_version(run, what) for what in self.watches},
            "the installed release": code_version()[:16],
        }


STAGES: dict[str, Stage] = {}  # by asset name, each after its inputs


def run_stages(config: ProjectConfig, assets: Iterable[str] | None = None) -> dict[str, Output]:
    """Materializes assets without Dagster and without its checks, as benchmarks do."""
    run, wanted, outputs = Run(config), set(STAGES if assets is None else assets), {}
    with run.locked(), run.accelerator:
        for name, stage in STAGES.items():
            if name in wanted:
                outputs[name] = run.work.publish(stage(Step(run, {i: run.work.require(i) for i in stage.inputs}, {})))
    return outputs


def _stage(*inputs: str, **options: Any) -> Callable[[Callable[[Step], Output]], None]:
    def add(body: Callable[[Step], Output]) -> None:
        STAGES[body.__name__.removeprefix("_")] = Stage(body, inputs, **options)

    return add


@_stage(settings=("images",), watches=(IMAGES, LINKED))
def _raw_images(step: Step) -> Output:
    """Every image file with its content hash, and the reason if it is rejected. Reads only changed files."""
    return raw_images.raw_images(step.run)


@_stage("raw_images", settings=("feedback", "split"), watches=(FEEDBACK, DECISIONS, MASKS))
def _judgements(step: Step) -> Output:
    """Every piece of feedback, matched to its images and given a split, or the reason why it is not used."""
    return judgements.judgements(step.run, step["raw_images"])


# After the judgements, so that a wrong column stops a run early and masked images get patch tokens in one pass.
@_stage(
    "raw_images",
    after=("judgements",),
    stores="embeddings",
    uses_device=True,
    settings=("encoder", "flip", "cache", "compute"),
    watches=(ENCODER,),
)
def _image_embeddings(step: Step) -> Output:
    """The encoder's pooled and mid-layer features for each image. Computes only what the cache lacks."""
    return embeddings.image_embeddings(step.run, step["raw_images"])


@_stage(
    "raw_images",
    "judgements",
    stores="embeddings",
    uses_device=True,
    settings=("encoder", "prompts", "cache"),
    watches=(ENCODER,),
)
def _prompt_embeddings(step: Step) -> Output:
    """The text tower's vector for each prompt and caption. Computes only what the cache lacks."""
    return embeddings.prompt_embeddings(step.run, step["raw_images"], step["judgements"])


@_stage("raw_images", *_LEARNING, settings=("losses", "start_from", "seed"), watches=(SCORER,))
def _sample_losses(step: Step) -> Output:
    """Each training judgement's loss under a head that never saw its group, or under your own function."""
    return sample_losses.sample_losses(step.learning, step["raw_images"])


@_stage("sample_losses", *_LEARNING, settings=("review",))
def _review_queue(step: Step) -> Output:
    """Training judgements by how likely their label is wrong, with a suggested label; also raters and the consensus."""
    return review_queue.review_queue(step.learning, step["sample_losses"])


@_stage("sample_losses", "review_queue", *_LEARNING, overrides="select", settings=("select",))
def _hard_subset(step: Step) -> Output:
    """The judgements most worth training on, each with the reason why it was chosen."""
    return hard_subset.hard_subset(step.learning, step["sample_losses"], step["review_queue"], step.overrides)


@_stage(
    *_MINED, *_LEARNING, overrides="train", stores="checkpoints", uses_device=True, settings=("train",), watches=(PIN,)
)
def _reward_checkpoint(step: Step) -> Output:
    """The reward model: a head for each aspect, in a folder that `load_reward` opens on any machine."""
    return reward_checkpoint.reward_checkpoint(step.learning, step.mined, step.overrides)


@_stage("reward_checkpoint", *_MINED, *_LEARNING, settings=("evaluation",))
def _evaluation(step: Step) -> Output:
    """Held-out figures with intervals: the checkpoint against chance and the raters, and the subset against others."""
    return evaluation.evaluation(step.learning, step.mined, step["reward_checkpoint"])


@_stage("reward_checkpoint", "raw_images", *_LEARNING)
def _image_scores(step: Step) -> Output:
    """A score and a percentile for every file, prompt and aspect, labelled or not."""
    return image_scores.image_scores(step.learning, step["raw_images"], step["reward_checkpoint"])


@_stage("reward_checkpoint", "review_queue", "raw_images", *_LEARNING, settings=("label_next",))
def _label_next(step: Step) -> Output:
    """The new images or pairs that would teach the model most, and the questions that need another vote."""
    return label_next.label_next(step.learning, step["raw_images"], step["reward_checkpoint"], step["review_queue"])


@_stage("image_scores", "image_embeddings", overrides="curate", settings=("curate",))
def _curated_images(step: Step) -> Output:
    """The images worth keeping: by score, percentile, top k or best per prompt, optionally without near-duplicates."""
    return curated_images.curated_images(step.run, step["image_scores"], step["image_embeddings"], step.overrides)


@_stage(
    "reward_checkpoint", "evaluation", "image_scores", "label_next", "raw_images", *_MINED, *_LEARNING, stores="pages"
)
def _report(step: Step) -> Output:
    """One HTML file with conclusions, plots and galleries, in which flagged labels can be kept, fixed or dropped."""
    return report.report(step.learning, step.inputs)
