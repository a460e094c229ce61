"""What gradient ascent gains on the plain and the cautious score, and what caution costs, with AGIQA's quality."""

import argparse
import string
from dataclasses import replace

import numpy as np
import torch
from common import agiqa, agiqa_settings, arguments, by_prompt, five_folds, in_splits, make_project, summary
from PIL import Image, ImageDraw
from scipy.stats import spearmanr

from curation_pipeline import Project, load_reward
from curation_pipeline.assets.graph import ASSETS, run_stages, store_for
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.model import RewardModel
from curation_pipeline.reward.tasks.items import Items

BOUND, STEP = 8 / 255, 1 / 255
IMAGES = 4


def trained(args: argparse.Namespace, train: list[dict], test: list[dict]) -> Project:
    config = make_project(args, "gaming", [({"kind": "rating"}, in_splits(train, test))], **agiqa_settings(args))
    run_stages(config, list(ASSETS)[: list(ASSETS).index("reward_checkpoint") + 1])
    return Project(config)


@torch.no_grad()
def from_cache(project: Project, reward: RewardModel, rows: list[dict]) -> dict[str, np.ndarray]:
    """What `reward.assess` gives, without embedding every fold's images again."""
    ids = {row["path"]: row["image_id"] for row in project.table("raw_images").to_pylist()}
    items, head = (
        Items.of([ids[row["image"]] for row in rows], [row["prompt"] for row in rows]),
        reward.checkpoint.heads[0],
    )
    embeddings = store_for(project.config, "image_embeddings").load("image_embeddings", StoredEmbeddings).open()
    views = CachedViews(embeddings, items, head.features.layout).read(np.arange(len(rows)))
    novelty = head.spec.novelty.percentile(head.distances(views).numpy())
    return {
        "plain": head.scores(head(views)).numpy(),
        "cautious": head.cautious_scores(views).numpy(),
        "novelty": novelty,
    }


def cost(args: argparse.Namespace) -> None:
    found: dict[str, list[float]] = {}
    for train, test in five_folds(agiqa(args), "prompt", args.seed):
        project = trained(args, train, test)
        scores = from_cache(project, load_reward(project.checkpoint()), test)
        for name in ("plain", "cautious"):
            groups = by_prompt([row | {"score": score} for row, score in zip(test, scores[name], strict=True)])
            picked = [max(group, key=lambda row: row["score"])["rating"] for group in groups]
            found.setdefault(f"{name} SRCC", []).append(spearmanr(scores[name], [row["rating"] for row in test])[0])
            found.setdefault(f"{name} best of N, the pick's mean rating", []).append(np.mean(picked))
        errors = np.abs(scores["plain"] - [row["rating"] for row in test])
        found.setdefault("SRCC of novelty with the absolute error", []).append(spearmanr(scores["novelty"], errors)[0])
        found.setdefault("the highest held-out score", []).append(scores["plain"].max())
        for level in (50, 95, 99):
            found.setdefault(f"held-out images over a novelty of {level}", []).append(
                (scores["novelty"] > level).mean()
            )
    for name, values in found.items():
        print(f"{name}: {summary(values)}")


def ascend(reward: RewardModel, start: torch.Tensor, prompts: list[str], steps: int, cautious: bool) -> torch.Tensor:
    """Signed steps within the bound. Each image's best step is kept, as a trainer would keep it."""
    pixels, best, top = start, start.clone(), torch.full([len(start)], -torch.inf)
    for step in range(steps + 1):
        scores = reward(pixels := pixels.detach().requires_grad_(), prompts, cautious=cautious)
        better = scores.detach() > top
        best[better], top[better] = pixels.detach()[better], scores.detach()[better]
        if step < steps:
            moved = pixels + STEP * torch.autograd.grad(scores.sum(), pixels)[0].sign()
            pixels = moved.clamp(start - BOUND, start + BOUND).clamp(0, 1)
    return best


def ascent(args: argparse.Namespace) -> None:
    train, test = next(iter(five_folds(agiqa(args), "prompt", args.seed)))
    reward = load_reward(trained(args, train, test).checkpoint())
    for head in reward.checkpoint.heads:  # the bound on ratings would hide how far ascent gets
        head.spec = head.spec.model_copy(update={"scale": replace(head.spec.scale, ends=None)})
    ordered = sorted(test, key=lambda row: row["rating"])
    rows = [ordered[int((place + 0.5) / IMAGES * len(ordered))] for place in range(IMAGES)]
    prompts, folder = [row["prompt"] for row in rows], args.data / "agiqa" / "images"
    fitted = [reward.encoder.preprocessing.pixels(Image.open(folder / row["image"]).convert("RGB")) for row in rows]
    start = torch.from_numpy(np.stack(fitted)).permute(0, 3, 1, 2) / 255

    def assessed(pixels: torch.Tensor) -> np.ndarray:
        files = [Image.fromarray(image) for image in (255 * pixels).round().byte().permute(0, 2, 3, 1).numpy()]
        return np.array(reward.assess(files, prompts)[reward.aspects[0]])

    before, gains = assessed(start), {}
    print(f"at the start: plain {before[0].round(2)}, cautious {before[1].round(2)}, novelty {before[2].round()}")
    for name, steps in (("plain", 15), ("plain", 100), ("cautious", 100)):
        after = assessed(ascend(reward, start, prompts, steps, name == "cautious"))
        plain, cautious = gains[name, steps] = (after - before)[:2].mean(1)
        print(f"{steps} steps on the {name} score: plain {plain:+.2f} to {after[0].round(2)}, ", end="")
        print(f"cautious {cautious:+.2f} to {after[1].round(2)}, novelty {after[2].round()}", flush=True)
    for steps in (15, 100):
        plain, cautious = gains["plain", steps]
        print(f"cautious gain over plain gain, after {steps} steps on the plain score: {cautious / plain:.2f}")
    print(f"each ascended itself for 100 steps: {gains['cautious', 100][1] / gains['plain', 100][0]:.2f}")


def odd_images(args: argparse.Namespace) -> None:
    reward = load_reward(trained(args, *next(iter(five_folds(agiqa(args), "prompt", args.seed)))).checkpoint())
    rng, pages = np.random.default_rng(args.seed), []
    for size in (14, 24, 48):
        lines = ("".join(rng.choice(list(string.ascii_lowercase + " " * 6), 80)) for _ in range(40))
        pages.append(Image.new("RGB", (512, 512), "white"))
        ImageDraw.Draw(pages[-1]).text((8, 8), "\n".join(lines), "black", font_size=size)
    kinds = {
        "noise": [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in (224, 512, 1024)],
        "text": pages,
        "blank (white, grey, blue, black)": [
            Image.new("RGB", (512, 512), c) for c in ("white", "grey", "blue", "black")
        ],
    }
    for name, images in kinds.items():
        print(f"novelty of {name}: {reward.novelty(images).round(2)}")


if __name__ == "__main__":
    parts = {"cost": cost, "odd": odd_images, "ascent": ascent}
    args = arguments(__doc__, list(parts))
    for part in args.only:
        parts[part](args)
