"""Loss, rate and timing, to the run's log and to TensorBoard."""

import time
from pathlib import Path

from curation_pipeline.core.progress import SECONDS_BETWEEN_LINES, log


class Monitor:
    def __init__(self, folder: Path, first_step: int, total: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Steps that a killed run logged after its last save are done again.
        self._writer = SummaryWriter(str(folder), purge_step=first_step + 1)
        self._total, self._logged = total, 0.0

    def record(self, step: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(name, value, step)
        if "held_out_loss" in figures or time.monotonic() - self._logged > SECONDS_BETWEEN_LINES:
            self._logged = time.monotonic()
            shown = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in figures.items())
            log.info("Fine-tuning step %d of %d: %s", step, self._total, shown)
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()
