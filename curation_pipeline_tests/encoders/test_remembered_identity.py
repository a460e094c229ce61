"""An encoder's weights are hashed once on a machine, and again whenever they may be other ones."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.spec import BACKENDS, EncoderSpec
from curation_pipeline.encoders.transformers_backend import TransformersEncoder
from curation_pipeline_tests.support import encoders


@pytest.fixture
def spec(tmp_path):
    return EncoderSpec.parse(encoders.transformers_siglip(tmp_path, blocks=1), Path())


@pytest.fixture
def measured(monkeypatch):
    """Each encoder whose weights are hashed."""
    seen = []
    measure = Encoder._measure
    monkeypatch.setattr(Encoder, "_measure", lambda encoder: seen.append(encoder) or measure(encoder))
    return seen


@pytest.mark.parametrize("detail", [0, 2])
def test_a_second_load_has_the_same_identity_without_hashing(spec, measured, detail):
    spec.load()
    first, second = (replace(spec, detail=detail).load() for _ in range(2))
    assert second.info == first.info
    assert bool(second.info.detail_dim) == bool(second._detail_block_count) == bool(detail)
    assert len(measured) == (2 if detail else 1)


def test_weights_that_change_and_keep_their_size_and_time_are_noticed(spec):
    first = spec.load().info
    file = spec.folder / "model.safetensors"
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(-4, os.SEEK_END)
        stream.write(b"\1\1\1\1")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert spec.load().info.weights != first.weights


def test_edited_image_settings_are_read_again(spec):
    spec.load()
    file = spec.folder / "preprocessor_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"image_mean": [0.25] * 3}))
    assert spec.load().info.preprocessing.mean == (0.25, 0.25, 0.25)


def test_a_plugin_that_changes_the_weights_of_a_built_in_back_end_is_hashed_every_time(spec):
    shifts = iter([1, 2])

    def load_shifted(name):
        encoder = TransformersEncoder(name)
        encoder.model.logit_bias.data += next(shifts)
        return encoder

    BACKENDS.register("hf", load_shifted)
    assert spec.load().info.weights != spec.load().info.weights
