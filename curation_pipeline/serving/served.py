"""The checkpoint that is being served, and following a project's promotions."""

import threading
from dataclasses import dataclass
from pathlib import Path

from curation_pipeline.core.errors import ConfigError, Rejected, did_you_mean, first_line
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.checkpoints import checkpoint_version, find_checkpoint
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.images.file_checks import open_image
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.heads.novelty import WHY_NO_NOVELTY
from curation_pipeline.reward.model import EncoderInputs, RewardModel, load_reward
from curation_pipeline.serving.limits import MOST_PIXELS, RequestRefused

_SECONDS_BETWEEN_LOOKS = 2.0


@dataclass(frozen=True, eq=False)
class ServedReward:
    """`aspect` and `cautious` choose the one number that trainers get."""

    folder: Path
    version: str
    reward: RewardModel
    aspect: str
    cautious: bool

    @property
    def what_trainers_get(self) -> str:
        """A sentence for the server's terminal."""
        if self.cautious:
            return f"Trainers get the cautious score for {self.aspect}. --plain gives the plain one."
        if self.reward.checkpoint.scoring_head(self.aspect).spec.novelty:
            return f"Trainers get the plain score for {self.aspect}."
        return f"Trainers get the plain score for {self.aspect}, which has no cautious one. {WHY_NO_NOVELTY}"

    def prepare(self, name: str, data: bytes) -> EncoderInputs:
        try:
            width, height = open_image(data).size
            if width * height > MOST_PIXELS:
                raise RequestRefused(
                    f"Image {name} has {width} x {height} pixels, over the limit of {MOST_PIXELS:,}.", 413
                )
            return self.reward.prepare(data)
        except Rejected as problem:
            raise RequestRefused(f"Image {name} cannot be scored: {problem}.") from None


class RewardHolder:
    """A request keeps the `current` that it found on arrival, so all its scores are of one checkpoint."""

    def __init__(
        self, source: Path, aspect: str | None, *, cautious: bool | None, device: str, batch_size: int
    ) -> None:
        """`source` is a checkpoint folder or a project. With `cautious` None, each checkpoint is cautious if it can."""
        self._source, self._aspect, self._cautious = source, aspect, cautious
        self._device, self._batch_size = device, batch_size
        self.current = self._load(find_checkpoint(source), None)
        self._aspect = self.current.aspect

    def follow(self, stopped: threading.Event) -> None:
        complaint = ""
        while not stopped.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                if (folder := find_checkpoint(self._source)) != self.current.folder:
                    self.current = self._load(folder, self.current.reward)
                    log.info("Now serving the checkpoint %s. %s", self.current.version, self.current.what_trainers_get)
                announce_held_back(folder)
                complaint = ""
            except Exception as error:  # whatever happens to the project, the trainer keeps its reward
                if complaint != (complaint := first_line(error)):
                    log.warning("Still serving the checkpoint %s. %s", self.current.version, complaint)

    def _load(self, folder: Path, earlier: RewardModel | None) -> ServedReward:
        checkpoint = Checkpoint.load(folder)
        if (aspect := self._aspect or checkpoint.aspects[0]) not in checkpoint.aspects:
            raise ConfigError(
                f"The checkpoint {folder} has no aspect '{aspect}'. {did_you_mean(aspect, checkpoint.aspects)}"
            )
        spec = checkpoint.scoring_head(aspect).spec
        cautious = spec.novelty is not None if self._cautious is None else self._cautious
        if cautious:
            spec.require_novelty()
        if earlier and checkpoint.encoder.same_as(earlier.checkpoint.encoder):
            reward = RewardModel(checkpoint, *earlier.encoders)
            reward.heads.to(earlier.encoder.device)
        else:
            reward = load_reward(folder, device=self._device)
        reward.batch_size = self._batch_size
        return ServedReward(folder, checkpoint_version(folder), reward, aspect, cautious)
