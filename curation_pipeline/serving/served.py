"""The reward that is being served, and changing to another when a project promotes a new checkpoint.

A *checkpoint* is a trained reward model, as a folder, and to *promote* one is to put it in use. A *trainer* is a client
that tunes an image generator on the scores.
"""

import threading
from dataclasses import dataclass
from pathlib import Path

from curation_pipeline.core.progress import log
from curation_pipeline.core.store.checkpoints import checkpoint_version, find_checkpoint
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.errors import ConfigError, Rejected, did_you_mean, first_line
from curation_pipeline.images.file_checks import open_image
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.heads.novelty import WHY_NO_NOVELTY
from curation_pipeline.reward.model import EncoderInputs, RewardModel, load_reward
from curation_pipeline.serving.limits import MAX_IMAGE_PIXELS, RequestRefused

_POLL_SECONDS = 2.0  # between two looks at which checkpoint a project has in use


@dataclass(frozen=True, eq=False)
class ServedReward:
    """A loaded checkpoint, and which of its scores trainers get.

    Attributes:
        folder: The checkpoint's folder.
        version: The checkpoint's version, as `curation history` lists it.
        reward: The checkpoint with its encoder.
        aspect: The aspect, such as "quality", whose score trainers get.
        cautious: Whether they get the cautious score, which has a cap and is lower for an image that is unlike
            the training images, or the plain one.
    """

    folder: Path
    version: str
    reward: RewardModel
    aspect: str
    cautious: bool

    @property
    def what_trainers_get(self) -> str:
        """Says which score trainers get, in words for the server's terminal."""
        if self.cautious:
            return f"Trainers get the cautious score for {self.aspect}. --plain gives the plain one."
        if self.reward.checkpoint.scoring_head(self.aspect).spec.novelty:
            return f"Trainers get the plain score for {self.aspect}."
        return f"Trainers get the plain score for {self.aspect}, which has no cautious one. {WHY_NO_NOVELTY}"

    def decode(self, name: str, data: bytes) -> EncoderInputs:
        """Decodes an uploaded file into what the reward's encoders take. `name` stands for it in messages.

        Raises:
            RequestRefused: If the file is no readable image, or has too many pixels.
        """
        try:
            width, height = open_image(data).size
            if width * height > MAX_IMAGE_PIXELS:
                raise RequestRefused(
                    f"Image {name} has {width} x {height} pixels, over the limit of {MAX_IMAGE_PIXELS:,}.", 413
                )
            return self.reward.prepare(data)
        except Rejected as problem:
            raise RequestRefused(f"Image {name} cannot be scored: {problem}.") from None


class RewardHolder:
    """Loads the reward to serve, and can replace it while the server runs.

    Attributes:
        current: The reward for new requests. A request keeps the one that it found on arrival, so all its scores are
            of one checkpoint.
    """

    def __init__(
        self, source: Path, aspect: str | None, *, cautious: bool | None, device: str, batch_size: int
    ) -> None:
        """Loads the first reward.

        Args:
            source: A checkpoint folder, or a project, whose checkpoint in use is taken.
            aspect: The aspect whose score trainers get. With None, it is the first checkpoint's default one.
            cautious: Whether trainers get the cautious score. With None, they do from any checkpoint that has one.
            device: Where the model runs, such as "auto", "cpu" or "cuda".
            batch_size: The most images in one pass of the model.
        """
        self._source = source
        self._aspect = aspect
        self._cautious = cautious
        self._device = device
        self._batch_size = batch_size
        self.current = self._load(find_checkpoint(source), previous=None)
        self._aspect = self.current.aspect  # it stays, even if a later checkpoint has another default

    def follow(self, stopped: threading.Event) -> None:
        """Keeps `current` at the checkpoint that the project has in use, until `stopped` is set.

        Whatever happens to the project, the trainer keeps its reward: an error is logged once, and changes nothing.
        """
        last_problem = ""
        while not stopped.wait(_POLL_SECONDS):
            try:
                self._change_to_checkpoint_in_use()
                last_problem = ""
            except Exception as error:
                problem = first_line(error)
                if problem != last_problem:
                    log.warning("Still serving the checkpoint %s. %s", self.current.version, problem)
                last_problem = problem

    def _change_to_checkpoint_in_use(self) -> None:
        """Loads the project's checkpoint in use if it is not the one being served, and warns of a newer, unused one."""
        folder = find_checkpoint(self._source)
        if folder != self.current.folder:
            self.current = self._load(folder, previous=self.current.reward)
            log.info("Now serving the checkpoint %s. %s", self.current.version, self.current.what_trainers_get)
        announce_held_back(folder)

    def _load(self, folder: Path, previous: RewardModel | None) -> ServedReward:
        """Loads a checkpoint. If the `previous` reward has the same encoder, that is shared and not loaded again.

        Raises:
            ConfigError: It lacks the aspect, or has no cautious score although one was demanded.
        """
        checkpoint = Checkpoint.load(folder)
        aspect = self._aspect or checkpoint.aspects[0]
        if aspect not in checkpoint.aspects:
            raise ConfigError(
                f"The checkpoint {folder} has no aspect '{aspect}'. {did_you_mean(aspect, checkpoint.aspects)}"
            )
        spec = checkpoint.scoring_head(aspect).spec
        has_cautious_score = spec.novelty is not None
        cautious = has_cautious_score if self._cautious is None else self._cautious
        if cautious:
            spec.require_novelty()
        if previous and checkpoint.encoder.same_as(previous.checkpoint.encoder):
            reward = RewardModel(checkpoint, *previous.encoders)
            reward.heads.to(previous.encoder.device)
        else:
            reward = load_reward(folder, device=self._device)
        reward.batch_size = self._batch_size
        return ServedReward(folder, checkpoint_version(folder), reward, aspect, cautious)
