"""Which assets `curation run ASSET ...` runs."""

import pytest

from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.cli.run.steps import STEP_TITLES, assets_needed_for
from curation_pipeline.errors import ConfigError


def test_every_asset_has_a_title():
    assert set(STEP_TITLES) == set(ASSETS)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([], list(ASSETS)),
        (["judgements"], ["raw_images", "judgements"]),
        (["pets/judgements", "raw_images"], ["raw_images", "judgements"]),
        (["report"], [name for name in ASSETS if name != "curated_images"]),
        (["consensus"], list(ASSETS)[: list(ASSETS).index("review_queue") + 1]),
    ],
)
def test_an_asset_brings_all_that_it_needs(names, expected):
    assert assets_needed_for(names, "pets") == expected


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("reprot", "Did you mean 'report'?"),
        ("*", "To run every asset, name none."),
        ("pets.yaml", "To run that project, use 'curation run --project pets.yaml'."),
    ],
)
def test_a_wrong_name_gets_advice(name, advice):
    with pytest.raises(ConfigError) as raised:
        assets_needed_for([name], "pets")
    assert str(raised.value) == f"There is no asset '{name}'. {advice}"
