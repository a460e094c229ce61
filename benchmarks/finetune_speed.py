"""Fine-tuning from files against the same steps on tensors that are already on the device. Needs no download."""

import argparse
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import islice, repeat
from pathlib import Path

import images
import synthetic
import torch

from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.workdir import WORK_FORMAT
from curation_pipeline.training.finetune.job import FinetuneJob
from curation_pipeline.training.finetune.trainer import Step, Trainer

WARM_UP = 10


def rate(trainer: Trainer, batches: Iterable[tuple[Step, torch.Tensor]]) -> float:
    """Images a second, once the first steps have started the workers and warmed the kernels."""
    count = 0
    for number, (step, pixels) in enumerate(batches):
        loss = trainer.update(step, pixels, number)
        if number < WARM_UP:
            loss.item()
            started = time.perf_counter()
        else:
            count += len(pixels)
    loss.item()
    return count / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="open_clip:ViT-B-16/random")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--blocks", type=int, nargs="+", default=[4, 12])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, count = Path(scratch), 4 * args.batch_size
        images.make_images(folder / "photos", "jpeg500", count)
        train = {
            "mode": "finetune",
            "data": "all",
            "drop_last": True,
            "finetune": {"steps": 1, "batch_size": args.batch_size},
        }
        settings = {
            "encoder": args.encoder,
            "train": train,
            "select": {"strategy": "random"},
            "split": {"val": 0.02, "test": 0},
        }
        config = load_config(synthetic.write_project(folder, range(count), **settings))
        run_stages(config, list(ASSETS)[: list(ASSETS).index("reward_checkpoint") + 1])
        (job,) = folder.glob("work/finetune/*/job.json")
        for blocks in args.blocks:
            record = read_record(job, WORK_FORMAT)
            record["train"]["finetune"] |= {"steps": args.steps, "image_blocks": blocks}
            write_record(job, record, WORK_FORMAT)
            trainer = FinetuneJob(job.parent, Accelerator(config.compute, locks=False)).trainer()
            with closing(trainer.stream(0)) as stream:
                from_files = rate(trainer, ((step, stream.take(len(step.items))) for step in trainer.steps(0)))
            (first,) = islice(trainer.steps(0), 1)
            pixels = torch.randint(
                256, (len(first.items), 3, *trainer.model.encoder.preprocessing.crop), dtype=torch.uint8
            )
            on_device = rate(
                trainer, repeat((first, pixels.to(trainer.model.encoder.device)), WARM_UP + args.steps // 4)
            )
            print(
                f"{blocks} blocks: {from_files:,.0f} images/s from files, {on_device:,.0f} from tensors, "
                f"{from_files / on_device:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
