"""Reading by columns, and reading only what changed, give what reading every row afresh does."""

import json

import numpy as np
import pyarrow as pa
import pytest
import yaml

from curation_pipeline.errors import CurationError, Rejected
from curation_pipeline.feedback.formats import FORMATS
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import Label
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.names.lookup import ImageFinder
from curation_pipeline.feedback.names.search import ImageSearch
from curation_pipeline.feedback.parsing import origins
from curation_pipeline.images.containers import CONTAINERS, parquet
from curation_pipeline_tests.feedback.folder import read_project
from curation_pipeline_tests.feedback.messy import MessyProject
from curation_pipeline_tests.support.projects import picture


def outcome(root, work):
    """Everything but the counts of work done, as plain values."""
    try:
        found = read_project(root, work)
    except CurationError as error:
        return {"table": [], "error": str(error)}
    tables = {name: getattr(found, name).to_pylist() for name in ("table", "details", "standings")}
    return tables | found.metadata | {"computed": None, "reused": None, "attachments": found.attachments}


@pytest.fixture
def small(tmp_path):
    """Two files of three ratings each."""
    (tmp_path / "photos").mkdir()
    for number in range(6):
        picture(number).save(tmp_path / "photos" / f"{number}.png")
    for name, numbers in {"a.csv": range(3), "b.csv": range(3, 6)}.items():
        (tmp_path / name).write_text("image,rating\n" + "".join(f"{n}.png,{n % 2}\n" for n in numbers))
    return with_entry(tmp_path, kind="rating", path="*.csv")


def with_entry(root, **entry):
    (root / "curation.yaml").write_text(yaml.safe_dump({"images": ["photos"], "feedback": [entry]}))
    return root


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_an_incremental_read_equals_a_fresh_one(tmp_path, seed):
    project = MessyProject(tmp_path, seed)
    found = outcome(tmp_path, "work")
    for step in range(4):
        project.change(found["table"])
        found = outcome(tmp_path, "work")
        assert found == outcome(tmp_path, f"fresh {step}")


@pytest.mark.parametrize("seed", range(12, 36))
@pytest.mark.slow
def test_reading_by_columns_equals_reading_by_rows(tmp_path, monkeypatch, seed):
    MessyProject(tmp_path, seed)
    quick = outcome(tmp_path, "quick")
    monkeypatch.setattr(origins, "_accepts_columns", lambda format: False)
    CONTAINERS.register(".parquet", lambda *arguments: parquet.read_rows(*arguments))
    monkeypatch.setattr(ImageFinder, "_find_easy_cases", lambda self, paths, bases: np.full(len(paths), -1))
    monkeypatch.setattr(
        ImageFinder,
        "_search_among_candidates",
        lambda self, *_: ImageSearch(self.images, np.arange(len(self.images)), self._sources),
    )
    assert quick == outcome(tmp_path, "slow")


def test_only_changed_files_are_parsed(small, monkeypatch):
    opened, read_file = [], origins._read_file
    monkeypatch.setattr(origins, "_read_file", lambda *given: opened.append(given[-1]) or read_file(*given))

    def work(**options):
        opened.clear()
        metadata = read_project(small, **options).metadata
        return opened, metadata["computed"], metadata["reused"]

    assert work() == (["a.csv", "b.csv"], 6, 0)
    picture(9).save(small / "photos" / "9.png")
    assert work() == ([], 0, 6)
    with (small / "b.csv").open("a") as file:
        file.write("9.png,1\n")
    assert work() == (["b.csv"], 4, 3)
    assert work(code="another") == (["a.csv", "b.csv"], 7, 0)


def test_the_memo_forgets_files_that_are_gone_or_changed(small):
    def entries():
        read_project(small)
        return len(list((small / "work" / "memo").iterdir()))

    first = entries()
    (small / "a.csv").write_text("image,rating\n0.png,5\n")
    assert entries() == first
    (small / "a.csv").unlink()
    assert entries() < first


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*", lambda data: data[: len(data) // 2]),
        ("*.parquet", lambda data: data.replace(b".png", b".pnG")),
        ("*.json", lambda data: data.replace(b"rating", b"choice")),
    ],
)
def test_a_damaged_memo_only_costs_time(small, pattern, damage):
    before = outcome(small, "work")
    for path in (small / "work" / "memo").glob(pattern):
        path.write_bytes(damage(path.read_bytes()))
    assert outcome(small, "work") == before


def test_an_added_kind_is_asked_once_for_each_combination_that_it_reads(small):
    asked = []

    class Approval(Rating):
        name = "approval"

        def label(self, cells, context):
            if cells.number("rating"):
                asked.append("yes")
                return Label("yes", [1.0])
            if cells.text("image") == "2.png":
                raise Rejected(json.dumps(cells.values))
            return Label(f"not {cells.text('image')}", [0.0])

    KINDS.register("approval", Approval())
    table = read_project(with_entry(small, kind="approval", path="*.csv")).table
    assert table["label"].to_pylist() == ["not 0.png", "yes", None, "yes", "not 4.png", "yes"]
    assert table["reason"][2].as_py() == 'a.csv, line 4: {"image": "2.png", "rating": "0"}'

    asked.clear()
    (small / "a.csv").write_text("image,rating\n" + "".join(f"{n % 6}.png,1\n" for n in range(600)))
    assert read_project(small).table["label"].slice(0, 600).unique() == pa.array(["yes"])
    assert len(asked) <= 2


def test_an_added_format_may_change_its_rows_in_place(small):
    class Doubled(Format):
        def prepare(self, table):
            for row in table.rows:
                row.values["rating"] *= 2
            return table

    FORMATS.register("doubled", Doubled)
    table = read_project(with_entry(small, kind="rating", format="doubled", path="a.csv")).table
    assert table["label"].to_pylist() == ["0", "11", "0"]
