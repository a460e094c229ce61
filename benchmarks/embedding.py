"""Embedding speed in images a second, beside the usual designs, and fidelity. Needs no Dagster and no download.

Files are in the page cache. Worker start-up counts everywhere; loading the model counts nowhere.
"""

import argparse
import copy
import logging
import platform
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import images
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.batch_embedding import ImageEmbedder
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.images.catalog import ImageAddress, StoredImage, read_at_addresses
from curation_pipeline.images.pillow_decoding import to_upright_rgb
from curation_pipeline.images.scan import SourceScan
from curation_pipeline.images.single_read import ImageBlock, scan_with_consumers
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.uncached import ListedAmount, UncachedImages
from curation_pipeline.mining.image_issues.measure_cache import measure_during_scan

GPU_COUNTS = {"jpeg500": 80_000, "jpeg1024": 30_000, "png1024": 4000, "webp1024": 8000, "jpeg12mp": 4000}


class Files(Dataset):
    """open_clip's PIL transform, as clip-retrieval uses it, after a JPEG decode as reduced as the product's."""

    def __init__(self, paths: Sequence[Path], encoder: Encoder) -> None:
        fit, self.paths = encoder.preprocessing, paths
        self.least_side = fit.least_decoded_side
        size = fit.resize if fit.fit == "squash" else fit.resize[0]
        resize = transforms.Resize(size, transforms.InterpolationMode(fit.interpolation))
        self.transform = transforms.Compose(
            [resize, transforms.CenterCrop(fit.crop), transforms.ToTensor(), transforms.Normalize(fit.mean, fit.std)]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(self.paths[index])
        if self.least_side:
            image.draft(None, (self.least_side, self.least_side))
        return self.transform(image.convert("RGB"))


def bare_model(encoder: Encoder, dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    """The library's own forward pass, which gives the pooled vector alone."""
    model = copy.deepcopy(encoder.model).to(dtype)
    if hasattr(model, "get_image_features"):
        return lambda pixels: model.get_image_features(pixel_values=pixels).pooler_output
    if hasattr(model, "encode_image"):
        return model.encode_image
    return lambda pixels: getattr(output := model(pixels), "pooler_output", output)


def rate(count: int, work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return count / (time.perf_counter() - started)


class Bench:
    def __init__(self, name: str, settings: ComputeSettings) -> None:
        self.accelerator = Accelerator(settings)
        self.encoder = self.accelerator.load_encoder(EncoderSpec.parse(name, Path.cwd()))
        self.device, self.size = self.accelerator.device, self.accelerator.batch_size
        self.dtype = torch.float32 if self.device.type == "cpu" else torch.float16
        self.model = bare_model(self.encoder, self.dtype)
        self.embedder = ImageEmbedder(self.encoder, self.accelerator)

    def model_alone(self, batches: int) -> float:
        pixels = torch.randn(self.size, 3, *self.encoder.preprocessing.crop, device=self.device, dtype=self.dtype)
        with self.accelerator.running_batches():  # so that the ratio shows the pipeline, and not the allocator
            self.model(pixels).cpu()
            return rate(batches * self.size, lambda: [self.model(pixels) for _ in range(batches)][-1].cpu())

    def loader(self, paths: Sequence[Path], size: int, workers: int) -> float:
        batches = DataLoader(
            Files(paths, self.encoder), size, num_workers=workers, pin_memory=self.device.type == "cuda"
        )
        return rate(
            len(paths), lambda: [self.model(b.to(self.device, non_blocking=True).to(self.dtype)).cpu() for b in batches]
        )

    def product(self, folder: Path, cache: Path) -> tuple[float, float, float, str]:
        """The count of images, the seconds of `raw_images`' scan and of embedding, and the fidelity."""
        source, started = ImageSource(ImageSourceSettings(path=str(folder)), Path.cwd()), time.perf_counter()
        records = SourceScan(source, workers=self.accelerator.workers).run(source.files(), follow_paths=False)
        files = {r["image_id"]: r["file"] for r in records.to_pylist() if r["status"] == "ok"}
        places = [ImageAddress(image_id, "", file, None, None) for image_id, file in files.items()]
        scanned, embeddings = time.perf_counter(), Embeddings(VectorCache(cache), self.encoder.info)
        missing = {View(name): {place.image_id for place in places} for name in (POOLED, MID)}
        stored = read_at_addresses({"": source}, places)
        failed = self.embedder.embed(stored, missing, {view: embeddings.space(view) for view in missing})
        finished = time.perf_counter()
        sample = [place for place in places if place.image_id not in failed][:48]
        return len(places), scanned - started, finished - scanned, self.fidelity(folder, sample, embeddings)

    def single_read(self, folder: Path, cache: Path, *, measures: bool = False) -> float:
        """The seconds of a first run's scan and embedding from one read; with `measures`, of `image_issues`' too."""
        source, started = ImageSource(ImageSourceSettings(path=str(folder)), Path.cwd()), time.perf_counter()
        files, into = source.files(), Embeddings(VectorCache(cache), self.encoder.info)
        spaces = {View(name): into.space(View(name)) for name in (POOLED, MID)}

        def embed(blocks: Iterable[ImageBlock]) -> None:
            described, extent = list(map(into.cache_key, spaces)), ListedAmount.from_listings([(source, files)])
            with UncachedImages(blocks, extent, into.cache, cache, "benchmark", described) as uncached:
                stored = map(StoredImage.from_scan, uncached)
                self.embedder.embed(stored, dict(zip(spaces, uncached.missing_by_space, strict=True)), spaces)

        def measure(blocks: Iterable[ImageBlock]) -> None:
            measure_during_scan(into.cache, cache, blocks, ListedAmount.from_listings([(source, files)]), workers)

        workers = self.accelerator.workers
        scan_with_consumers(
            lambda on_image: SourceScan(source, workers=workers, on_image=on_image).run(files, follow_paths=False),
            [embed, measure] if measures else [embed],
        )
        return time.perf_counter() - started

    def fidelity(self, folder: Path, places: Sequence[ImageAddress], embeddings: Embeddings) -> str:
        """Cosine to the reference preprocessing in float32: the mean, and the worst."""
        pixels = np.stack(
            [self.encoder.preprocessing.pixels(to_upright_rgb(Image.open(folder / p.file))) for p in places]
        )
        parts = [
            self.encoder.encode_images(part.to(self.device).permute(0, 3, 1, 2) / 255)
            for part in torch.from_numpy(pixels).split(8)
        ]
        figures = []
        for name in (POOLED, MID):
            space = embeddings.space(View(name))
            stored = torch.from_numpy(space.read(space.require(pack_ids(place.image_id for place in places)))).float()
            cosine = torch.cosine_similarity(stored, torch.cat([part[name] for part in parts]).cpu())
            figures.append(f"{name} {cosine.mean():.5f} (worst {cosine.min():.5f})")
        return ", ".join(figures)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="open_clip:ViT-B-16/random")
    parser.add_argument(
        "--sets", nargs="+", choices=list(images.SETS), default=["jpeg500", "jpeg1024", "png1024", "jpeg12mp"]
    )
    parser.add_argument("--folder", type=Path, help="your own images, in place of --sets")
    parser.add_argument("--count", type=int, help="images in each set")
    parser.add_argument("--compile", action="store_true", help="compile the encoder, before timing starts")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--runtime", default="torch")
    args = parser.parse_args()
    logging.basicConfig()
    bench = Bench(args.encoder, ComputeSettings(compile=args.compile, precision=args.precision, runtime=args.runtime))
    gpu, workers = bench.device.type == "cuda", max(bench.accelerator.workers - 1, 1)
    print(
        f"{torch.cuda.get_device_name() if gpu else platform.machine()}, "
        f"{bench.accelerator.workers} cores, {args.encoder}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        images.make_images(Path(scratch, "images"), "jpeg500", bench.size)
        bench.product(Path(scratch, "images"), Path(scratch, "cache"))  # warms the kernels, as model_alone does
    for name in [args.folder.name] if args.folder else args.sets:
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.folder or Path(scratch, "images")
            if not args.folder:
                images.make_images(folder, name, args.count or (GPU_COUNTS[name] if gpu else 64))
            paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in Image.registered_extensions())
            alone = partial(bench.model_alone, 20 if gpu else 10)
            size = 32 if gpu else bench.size
            rounds = max(len(paths) // (8 * size * workers), 2)  # every worker gets as many batches
            before, serial = alone(), bench.loader(paths[:16], 4, 0)
            loader = bench.loader(paths[: rounds * size * workers], size, workers)
            count, scanning, embedding, fidelity = bench.product(folder, Path(scratch, "cache"))
            once = count / bench.single_read(folder, Path(scratch, "second cache"))
            measured = count / bench.single_read(folder, Path(scratch, "third cache"), measures=True)
            model, product, whole = (before + alone()) / 2, count / embedding, count / (embedding + scanning)
        print(
            f"{name}: serial {serial:,.1f}, DataLoader {loader:,.1f}, product {product:,.1f}, model alone {model:,.1f}"
        )
        print(f"  product: {product / loader:.2f} times the DataLoader, {product / model:.0%} of the model alone")
        print(f"  with raw_images' scan before it: {whole:,.1f}, {whole / loader:.2f} times, {whole / model:.0%}")
        print(f"  with the scan, in a single read: {once:,.1f}, {once / loader:.2f} times, {once / model:.0%}")
        print(f"  with image_issues' measures too: {measured:,.1f}, {measured / model:.0%}")
        print(f"  cosine: {fidelity}", flush=True)


if __name__ == "__main__":
    main()
