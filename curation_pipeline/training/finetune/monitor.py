"""Reporting fine-tuning's loss, learning rate and timing, to the run's log and to TensorBoard."""

import time
from pathlib import Path

from curation_pipeline.core.progress import SECONDS_BETWEEN_LINES, log


class Monitor:
    """Writes every number to TensorBoard, and a line to the log at each evaluation and every so often between."""

    def __init__(self, tensorboard_folder: Path, steps_done: int, total_steps: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # slow to import

        # Steps that a killed run logged after its last save are done again, so they are purged.
        self._writer = SummaryWriter(str(tensorboard_folder), purge_step=steps_done + 1)
        self._total_steps = total_steps
        self._last_logged = 0.0

    def record(self, step: int, figures: dict[str, float]) -> None:
        """Reports a step's numbers by name, such as "loss". A step with a "held_out_loss" is an evaluation."""
        for name, value in figures.items():
            self._writer.add_scalar(name, value, step)
        is_evaluation = "held_out_loss" in figures
        if is_evaluation or time.monotonic() - self._last_logged > SECONDS_BETWEEN_LINES:
            self._last_logged = time.monotonic()
            text = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in figures.items())
            log.info("Fine-tuning step %d of %d: %s", step, self._total_steps, text)
            self._writer.flush()

    def close(self) -> None:
        """Writes out what is still buffered, and closes TensorBoard's file."""
        self._writer.close()
