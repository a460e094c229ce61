"""Downstream assets, and swapped resources."""

from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest

from curation_pipeline import (
    Checkpoint,
    CurationError,
    Embeddings,
    GPUResource,
    ParquetIOManager,
    RewardModel,
    build_definitions,
)
from curation_pipeline.core.store.workdir import Output


def materialize(definitions, *names, **options):
    keys = [dg.AssetKey.from_user_string(name) for name in names]
    return definitions.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=keys, **options)


def given_to(box, asset, annotation, resources=None):
    """What an asset downstream of this one gets."""
    given = []

    def mine(value):
        given.append(value)

    mine.__annotations__ = {"value": annotation} if annotation else {}
    downstream = dg.asset(mine, ins={"value": dg.AssetIn(["pets", asset])})
    definitions = dg.Definitions.merge(build_definitions(box.file, resources), dg.Definitions(assets=[downstream]))
    materialize(definitions, "mine", *([f"pets/{asset}"] if resources else []))
    return given[0]


def test_an_input_is_loaded_as_its_annotation_asks(box):
    project = box.project
    for table in ("raw_images", "judgements", "hard_subset", "image_embeddings"):
        assert given_to(box, table, pa.Table) == project.table(table)
    ids = project.table("raw_images")["image_id"].to_pylist()
    assert (given_to(box, "image_embeddings", Embeddings).pooled(ids) == project.embeddings(ids)).all()
    assert given_to(box, "reward_checkpoint", Path) == project.checkpoint()
    assert isinstance(given_to(box, "reward_checkpoint", Checkpoint), Checkpoint)
    score = next(row["score"] for row in box.rows("image_scores") if row["path"] == "s0_0.png")
    reward = given_to(box, "reward_checkpoint", RewardModel)
    assert reward.score([box.photos / "s0_0.png"])[0] == pytest.approx(score, abs=0.02)
    assert given_to(box, "report", str) == project.report().read_text()
    handle = given_to(box, "hard_subset", None)
    assert (type(handle), handle.table()) == (Output, project.table("hard_subset"))
    with pytest.raises(dg.Failure, match=r"cannot be loaded as builtins\.dict\. Annotate the input with one of"):
        given_to(box, "hard_subset", dict)


def test_resources_are_configured_and_swapped(box):
    seen = []

    class Watched(GPUResource):
        def accelerator(self, settings):
            seen.append((settings.batch_size, settings.workers))
            return super().accelerator(settings)

    resources = {"gpu": Watched(batch_size=3), "tables": ParquetIOManager(pictures=False)}
    result = materialize(build_definitions(box.set(compute={"workers": 1}).file, resources), "pets/hard_subset")
    assert seen == [(3, 1)]
    assert "first_chosen" not in result.get_asset_materialization_events()[0].materialization.metadata
    with pytest.raises(CurationError, match="Did you mean 'tables'"):
        build_definitions(box.file, {"table": ParquetIOManager()})


def test_an_io_manager_of_the_users_gets_each_table_and_serves_their_assets(box):
    stored = {}

    class Warehouse(dg.IOManager):
        def handle_output(self, context, obj):
            stored[context.asset_key.path[-1]] = obj

        def load_input(self, context):
            return stored[context.asset_key.path[-1]].num_rows

    assert given_to(box, "hard_subset", int, {"tables": Warehouse()}) == len(box.rows("hard_subset"))
    assert stored == {"hard_subset": box.project.table("hard_subset")}


def test_dagsters_own_io_manager_can_be_swapped_in(box, tmp_path):
    files = {"tables": dg.FilesystemIOManager(base_dir=str(tmp_path / "pickles"))}
    assert given_to(box, "hard_subset", pa.Table, files) == box.project.table("hard_subset")
    assert (tmp_path / "pickles" / "pets" / "hard_subset").is_file()
