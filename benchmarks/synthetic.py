"""Generated projects for the benchmarks of scale and faults. Their encoder is tiny, so that all else shows."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image


def tiny_encoder(folder: Path) -> str:
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False)
    config = {k: v for k, v in model.pretrained_cfg.items() if k not in ("url", "hf_hub_id")} | {
        "input_size": [3, 64, 64]
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": config}))
    save_file(model.state_dict(), folder / "model.safetensors")
    return f"timm:local-dir:{folder.resolve()}"


def rating(number: int) -> float:
    return 1 + number * 37 % 100 / 25


def small_image(number: int) -> bytes:
    """As bright as its rating."""
    pixels = np.random.default_rng(number).integers(0, 50, (8, 8, 3)) + 40 * rating(number)
    Image.fromarray(pixels.astype(np.uint8)).resize((64, 64)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def write_images(folder: Path, numbers: Iterable[int]) -> None:
    for number in numbers:
        path = folder / f"{number // 1000:04}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(small_image(number))


def write_project(folder: Path, rated: Iterable[int] = (), **settings: Any) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if rows := [(number, rating(number)) for number in rated]:
        with (folder / "ratings.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("image", "rating"), *rows])
        settings = {"feedback": [{"kind": "rating", "path": "ratings.csv"}]} | settings
    (folder / "curation.yaml").write_text(yaml.safe_dump({"images": ["photos"]} | settings))
    return folder / "curation.yaml"
