"""Overrides for one run, and what Dagster's UI is given to show."""

import re

import dagster as dg
import pytest

from curation_pipeline import CurationError, build_definitions
from curation_pipeline_tests.support.projects import QUICK_EVALUATION


def materialize(box, asset, config=None):
    """The asset's metadata."""
    job = build_definitions(box.file).resolve_job_def("pets_everything")
    run_config = {"ops": {f"pets__{asset}": {"config": config}}} if config else {}
    result = job.execute_in_process(run_config, asset_selection=[dg.AssetKey(["pets", asset])])
    (event,) = result.get_asset_materialization_events()
    return {name: entry.value for name, entry in event.materialization.metadata.items()}


def test_null_unsets_a_setting_and_a_capped_topk_is_said(box):
    assert materialize(box.set(select={"topk": 2, "top_ratio": 0.3}), "hard_subset", {"topk": None})["rows"] == 10
    capped = materialize(box, "hard_subset", {"topk": 30})
    assert (capped["rows"], capped["overrides"]) == (10, {"topk": 30})
    assert capped["note"].startswith("topk is 30, but top_ratio (0.3) allows only 10 of the 36")
    assert materialize(box, "hard_subset", {"topk": 30, "top_ratio": None})["rows"] == 30


def test_an_override_changes_the_strategy(box):
    materialize(box, "hard_subset", {"strategy": "random", "topk": 4})
    assert [row["reason"] for row in box.rows("hard_subset")] == ["drawn at random"] * 4


def test_the_help_lists_the_strategies_and_names_no_value_that_could_go_stale(box):
    (box.root / "mine.py").write_text(
        "from curation_pipeline.mining.strategies import STRATEGIES\nSTRATEGIES.register('mine', print)\n"
    )
    definitions = build_definitions(box.set(plugins=["mine.py"], select={"topk": 1234}).file)
    fields = definitions.resolve_assets_def(["pets", "hard_subset"]).op.config_schema.as_field().config_type.fields
    listed = re.search(r"One of: (.*?)\.", fields["strategy"].description)[1].split(", ")
    assert sorted(listed) == ["coverage", "learnable", "mine", "random", "top_loss"]
    assert "1234" not in fields["topk"].description


def test_a_contact_sheet_names_its_files_with_whole_captions_and_figures_are_rounded(box):
    aspect = "how well the picture would do on the cover of a magazine about pets"
    box.set(feedback=[{"kind": "rating", "path": "rating.csv", "aspect": aspect}])
    box.set(evaluation=QUICK_EVALUATION).run("image_scores")
    best = max(box.rows("image_scores"), key=lambda row: row["score"])
    legend = materialize(box, "image_scores")["best"].partition(")")[2]
    assert f"| 1 | `{best['path']}` | `{aspect} {best['score']:.3g}` |" in legend
    shown, whole = materialize(box, "reward_checkpoint")["heads"], box.project.metadata("reward_checkpoint")["heads"]
    assert [bool(re.search(r"\.0*[1-9]\d{4}", str(heads))) for heads in (shown, whole)] == [False, True]


def test_a_blocking_check_says_why(box):
    (box.photos / "page.png").write_text("<html>")
    with pytest.raises(CurationError, match=r"few_rejected stops the run: 1 of 61 image files .* page\.png: not an"):
        box.materialize(checks={"max_rejected": 0.001})
