"""The settings that `curation init` proposes for the images and the machine."""

import pytest
import torch

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.starter import features
from curation_pipeline.starter.proposal import initialise_project
from curation_pipeline_tests.support.projects import encoded, picture


@pytest.mark.parametrize(
    ("side", "count", "machine", "wanted"),
    [
        (48, 3, ("cpu", "avx_vnni"), (0, "auto")),
        (500, 3, ("cpu", "avx_vnni"), (1, "auto")),
        (48, 500, ("cpu", "avx_vnni"), (0, "int8")),
        (48, 500, ("cpu", "avx512_vnni"), (0, "int8")),
        (48, 500, ("cpu", "avx512_vnni avx512_bf16"), (0, "auto")),
        (48, 500, ("cpu", "avx2"), (0, "auto")),
        (48, 500, ("cuda", "avx512_vnni"), (0, "auto")),
    ],
)
def test_features_are_proposed_for_the_images_and_the_machine(here, monkeypatch, side, count, machine, wanted):
    device, instructions = machine
    monkeypatch.setattr(features, "pick_device", lambda _: torch.device(device))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(instructions.split(), True), raising=False)
    monkeypatch.setattr(features, "has_quick_bfloat16", lambda: "bf16" in instructions)
    (here / "0.jpg").write_bytes(b"")
    image = encoded(picture(0, size=(side, side)), "JPEG")
    for number in range(count):
        (here / f"a{number}.jpg").write_bytes(image)
    notes, config = initialise_project(here, here, best_features=True).notes, load_config(here)
    assert (config.detail, config.compute.precision) == wanted
    assert len(notes) == (wanted != (0, "auto"))


@pytest.mark.parametrize(
    ("column", "caption", "wanted"),
    [(None, "a cat", False), (None, "a cat, at dusk", True), ("a cat, at dusk", "a cat", True)],
)
def test_phrases_are_proposed_for_prompts_that_have_several(rated, here, column, caption, wanted):
    for file in rated.photos.glob("*.txt"):
        file.write_text(caption)
    rated.edit("rating.csv", lambda rows: [row | ({"prompt": column} if column else {}) for row in rows])
    notes = initialise_project(rated.root, here, best_features=True).notes
    assert load_config(here).phrases == any("'phrases'" in note for note in notes) == wanted
