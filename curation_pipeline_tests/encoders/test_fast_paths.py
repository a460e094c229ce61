"""Decoding and resizing on the device, and recovering from faults. Each test runs on CUDA too, where there is one."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.encoders import image_loading, parallel_loading, pixel_batches
from curation_pipeline.encoders.batch_embedding import ImageEmbedder
from curation_pipeline.encoders.device_resizing import resize_and_crop_batch
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import check_structure
from curation_pipeline_tests.support.projects import encoded, picture, rotated
from curation_pipeline_tests.support.workers import wait_for_worker_processes

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"))
pytestmark = pytest.mark.parametrize("device", ["cpu", CUDA])
PHOTO = picture(0, size=(300, 200))
FILES = [
    *(rotated(PHOTO, turn, quality=95) for turn in range(1, 9)),
    encoded(PHOTO.convert("L"), "JPEG"),
    encoded(PHOTO.convert("CMYK"), "JPEG"),
    encoded(PHOTO, "JPEG", progressive=True),
    encoded(PHOTO),
    encoded(picture(1, size=(1500, 1100)), "JPEG"),
    encoded(picture(2, size=(20, 20)), "JPEG"),
]
CUT_OFF = encoded(PHOTO, "JPEG")[:-400]


def stored(files):
    return [StoredImage(hashlib.sha256(data).hexdigest(), partial(bytes, data)) for data in files]


def embed(folder, name, files, prepare=None, **settings):
    with Accelerator(ComputeSettings(**settings)) as accelerator:
        encoder, images = accelerator.load_encoder(EncoderSpec.parse(name, Path())), stored(files)
        if prepare:
            prepare(encoder)
        embeddings, ids = Embeddings(VectorCache(folder), encoder.info), [image.image_id for image in images]
        missing = {View("pooled"): set(ids), View("mid", True): set(ids[:3])}
        failed = ImageEmbedder(encoder, accelerator).embed(images, missing, {v: embeddings.space(v) for v in missing})
    return torch.from_numpy(embeddings.pooled(i for i in ids if i not in failed)), list(map(str, failed.values()))


@pytest.fixture(scope="module")
def exact(tmp_path_factory, clip):
    return embed(tmp_path_factory.mktemp("exact"), clip, FILES, device="cpu", exact=True)[0]


@pytest.fixture
def _on_device(monkeypatch):
    monkeypatch.setattr(Accelerator, "decodes_on_device", property(lambda self: not self.settings.exact))


def assert_faithful(vectors, exact):
    cosine = torch.cosine_similarity(vectors, exact)
    assert cosine.mean() >= 0.999
    assert cosine.min() >= 0.99


@pytest.mark.parametrize("fit", ["shortest", "longest", "squash"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
def test_resizing_on_the_device_is_pillows(device, fit, interpolation):
    preprocessing = Preprocessing(
        resize=(36, 36),
        crop=(32, 32),
        fit=fit,
        interpolation=interpolation,
        mean=(0,) * 3,
        std=(1,) * 3,
        fill=(9, 99, 199),
    )
    rng = np.random.default_rng(0)
    images = [
        rng.integers(0, 256, (*size, 3), np.uint8) for size in [(61, 90), (300, 47), (36, 36), (20, 25), (700, 530)]
    ]
    found = resize_and_crop_batch(
        [torch.from_numpy(image).permute(2, 0, 1).to(device) for image in images], preprocessing
    )
    difference = found.cpu().permute(0, 2, 3, 1).numpy().astype(int) - [
        preprocessing.pixels(Image.fromarray(i)) for i in images
    ]
    assert np.quantile(np.abs(difference), 0.99) <= 1
    assert np.abs(difference).mean() < 0.2


def test_every_form_arrives_upright_and_as_the_plain_path_gives_it(device):
    preprocessing = Preprocessing(
        resize=(64, 64), crop=(64, 64), fit="shortest", interpolation="bicubic", mean=(0,) * 3, std=(1,) * 3
    )
    prepared = [
        image_loading.prepare_image(image_loading.DecodeOptions(preprocessing, on_device=True), image)
        for image in stored(FILES)
    ]
    assert {item.form for item in prepared} == {image_loading.JPEG, image_loading.FULL_SIZE, image_loading.MODEL_SIZE}
    pixels = (
        pixel_batches.DevicePreprocessor(preprocessing, torch.device(device))
        ._preprocess_on_device(prepared)
        .pixels.cpu()
        .permute(0, 2, 3, 1)
        .numpy()
    )
    assert (
        np.abs(pixels.astype(int) - [preprocessing.pixels(decode_image(data)) for data in FILES]).mean((1, 2, 3)).max()
        < 1.5
    )


@pytest.mark.usefixtures("_on_device")
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_the_fast_path_is_within_the_bound_and_rejects_what_the_plain_one_does(
    device, tmp_path, clip, exact, precision
):
    vectors, failures = embed(
        tmp_path, clip, [*FILES[:5], CUT_OFF, *FILES[5:]], device=device, precision=precision, batch_size=4
    )
    assert failures == ["the JPEG file is cut off"]
    assert_faithful(vectors, exact)


@pytest.mark.usefixtures("_on_device")
def test_a_failing_device_decoder_is_logged_and_done_without(device, tmp_path, clip, exact, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("no nvJPEG")

    monkeypatch.setattr(pixel_batches, "decode_jpegs", broken)
    assert_faithful(embed(tmp_path, clip, FILES, device=device)[0], exact)
    assert "no nvJPEG" in caplog.text


def test_a_failing_compiler_is_logged_and_done_without(device, tmp_path, clip, exact, monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: lambda *_: 1 / 0)
    assert_faithful(embed(tmp_path, clip, FILES, device=device, compile=True, batch_size=4)[0], exact)
    assert "The compiled encoder failed" in caplog.text


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB, max: 9.07 GB)")],
)
def test_the_batch_halves_when_memory_runs_out(device, tmp_path, clip, exact, error):
    sizes = []

    def small_memory(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 2:
            raise error

    def prepare(encoder):
        encoder.model.vision_model.embeddings.patch_embedding.register_forward_pre_hook(small_memory)

    assert_faithful(embed(tmp_path, clip, FILES, prepare, device=device, batch_size=8)[0], exact)
    assert [size for size in sizes if size > 2] == [8, 4]


def test_a_batch_that_overflows_half_precision_is_run_again(device, tmp_path, clip, exact):
    def prepare(encoder):
        encoder.model.visual_projection.register_forward_hook(lambda _, __, output: output * 1e6 / 1e6)

    assert_faithful(embed(tmp_path, clip, FILES, prepare, device=device, precision="float16")[0], exact)


@pytest.mark.slow
def test_worker_processes_give_what_threads_do_whether_or_not_the_headers_are_known(device, monkeypatch):
    monkeypatch.setattr(parallel_loading, "_MIN_IMAGES_FOR_PROCESSES", 1)
    wait_for_worker_processes(monkeypatch)
    options = image_loading.DecodeOptions(
        Preprocessing(
            resize=(32, 32), crop=(32, 32), fit="squash", interpolation="bicubic", mean=(0,) * 3, std=(1,) * 3
        ),
        on_device=True,
    )
    scanned = [image._replace(header=check_structure(image.read())) for image in stored(FILES)]
    images = [*scanned[:8] * 4, *stored([*FILES, CUT_OFF]), *scanned] * 3  # the first two chunks need no worker
    allocate = pixel_batches._allocate_pinned if device == "cuda" else partial(np.empty, dtype=np.uint8)
    for found, expected in zip(
        list(parallel_loading.prepare_images(options, images, 2, allocate)),
        parallel_loading.prepare_images(options, images, 1),
        strict=True,
    ):
        assert (type(found), found.image_id) == (type(expected), expected.image_id)
        if isinstance(found, image_loading.PreparedImage):
            np.testing.assert_equal(found, expected)
