"""Orders of the grid that hold still while the answers and the folder change."""

import uuid

import numpy as np
import pyarrow as pa
import pytest

from curation_pipeline.app.grid_orders import GridOrder, GridOrders
from curation_pipeline.app.requests.grid import GridQuery
from curation_pipeline_tests.app.culling import FILE_COUNT, PICTURE_COUNT, VERSIONS
from curation_pipeline_tests.support.apps import Refused, serving

pytestmark = pytest.mark.slow


@pytest.fixture
def box(folder_to_cull, tmp_path):
    return folder_to_cull.copy_to(tmp_path / "box")


def whole_grid(app, **request):
    return app.ask("images", stacked=True, limit=1000, **request)


def paths_of(tiles):
    return [tile["values"]["path"] for tile in tiles]


def mark(app, route, images, **value):
    app.ask(route, images=images, rater="ann", id=uuid.uuid4().hex, **value)


def test_versions_share_a_tile_and_hiding_them_keeps_one(box):
    with serving(box) as app:
        grid = whole_grid(app)
        assert grid["total"] == PICTURE_COUNT
        assert grid["counts"] == {"pictures": PICTURE_COUNT, "files": FILE_COUNT, "all_files": FILE_COUNT}
        (stack,) = [tile for tile in grid["tiles"] if "members" in tile]
        assert (stack["versions"], set(paths_of(stack["members"]))) == (3, VERSIONS)
        assert stack["values"] == stack["members"][0]["values"]
        assert [member["is_selected"] for member in stack["members"]] == [True, False, False]
        assert whole_grid(app, find=app.ids()["p002_saved.jpg"])["found"] == 2
        assert whole_grid(app, find="0" * 64)["found"] is None

        ids_of_tiles = [[file["id"] for file in tile.get("members", [tile])] for tile in grid["tiles"]]
        assert app.ask("ids_in_order", order=grid["order"])["images"] == ids_of_tiles
        pages = [app.ask("images", stacked=True, offset=offset, limit=2)["tiles"] for offset in (0, 2, 4, 5000)]
        assert pages == [grid["tiles"][:2], grid["tiles"][2:4], grid["tiles"][4:6], []]

        hidden = app.paths(filters=[{"column": "issues", "test": "is not", "value": "near_duplicate"}])
        assert hidden == paths_of(grid["tiles"])
        assert whole_grid(app, selection={"stacks": False})["total"] == FILE_COUNT
        assert whole_grid(app, name="no such name")["tiles"] == []


def test_an_order_holds_still_and_shows_the_latest_values(box):
    unflagged = {"filters": [{"column": "flag", "test": "is empty"}]}
    with serving(box) as app:
        ids = app.ids()
        first = whole_grid(app, **unflagged)
        assert whole_grid(app, order=first["order"], sort_again=True, **unflagged)["order"] == first["order"]

        mark(app, "flag", [ids["p001.png"]], flag="reject")
        assert whole_grid(app, **unflagged)["total"] == PICTURE_COUNT - 1
        mark(app, "rate", [ids["p200.png"]], stars=5)
        mark(app, "rate", [ids["p000.png"]], stars=1)
        app.wait_until(lambda state: state["scored_by"].startswith("2 answers"))
        request = unflagged | {"sort": "score", "order": first["order"]}
        held = whole_grid(app, **request)
        assert held["is_outdated"]
        assert paths_of(held["tiles"]) == paths_of(first["tiles"])
        assert [held["tiles"][0]["values"]["stars"], held["tiles"][1]["values"]["flag"]] == [1, "reject"]

        sorted_again = whole_grid(app, sort_again=True, **request)
        scores = [tile["values"]["score"] for tile in sorted_again["tiles"]]
        assert not sorted_again["is_outdated"]
        assert (len(scores), scores) == (PICTURE_COUNT - 1, sorted(scores, reverse=True))
        assert paths_of(whole_grid(app, name="p259", order=first["order"])["tiles"]) == ["p259.png"]
        with pytest.raises(Refused, match="out of date"):
            app.ask("ids_in_order", order="forgotten")


def test_an_order_outlives_changes_to_the_folder(box):
    with serving(box) as app:
        first = whole_grid(app)
        (box.photos / "p000.png").unlink()
        (box.photos / "p001.png").rename(box.photos / "z.png")
        app.wait_until(lambda _: app.paths()[-1] == "z.png" and len(app.paths()) == FILE_COUNT - 1)
        held = whole_grid(app, order=first["order"])
        assert held["is_outdated"]
        assert held["counts"]["files"] == held["counts"]["all_files"] == FILE_COUNT - 1
        assert [tile["id"] for tile in held["tiles"]] == [tile["id"] for tile in first["tiles"]]
        assert paths_of(held["tiles"]) == ["p000.png", "z.png", *paths_of(first["tiles"][2:])]
        assert [position for position, tile in enumerate(held["tiles"]) if tile.get("is_gone")] == [0]


def test_the_order_that_is_in_use_is_not_forgotten():
    orders = GridOrders()
    in_use, unused, *later = (GridOrder(GridQuery(), pa.table({}), np.arange(0), np.arange(1)) for _ in range(100))
    orders.keep(in_use)
    orders.keep(unused)
    for order in later:
        orders.keep(order)
        assert orders.find(in_use.token) is in_use
    assert orders.find(unused.token) is None
