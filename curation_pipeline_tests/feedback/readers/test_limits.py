"""Files that are huge, deep or wide in some way are read, or refused in a sentence."""

import json
import tracemalloc

import openpyxl
import pytest
from openpyxl.styles import Font

from curation_pipeline.core.config.loading import read_config
from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline.feedback.kinds.classes import read_class_map
from curation_pipeline.feedback.readers.delimited import MAX_ROW_BYTES
from curation_pipeline.feedback.readers.tables import read_table
from curation_pipeline_tests.feedback.folder import Folder

TENFOLD = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 10))
YAML_FAULTS = {
    "aliases": (TENFOLD, "line 6: the file holds over 100,000 values"),
    "brackets": ("images: " + "[" * 2000 + "]" * 2000, "line 1: values are nested more than 50 deep"),
    "a circle": ("images: &a [*a]", "an alias stands for a value that holds it"),
    "size": ("#" * (5 << 20), "over the limit of 4 MiB"),
    "a null": (r'images: ["C:\0"]', "null character"),
}


@pytest.mark.parametrize("read", [read_config, read_class_map])
@pytest.mark.parametrize("fault", YAML_FAULTS)
def test_yaml_beyond_the_limits(tmp_path, fault, read):
    text, message = YAML_FAULTS[fault]
    (file := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read(file)


def test_dates_are_text_and_aliases_work(tmp_path):
    (file := tmp_path / "a.yaml").write_text(
        "images: [2024-13-45, 2024-01-05]\nfeedback: [&a {kind: rating, path: a.csv}, {<<: *a, aspect: b}]"
    )
    config = read_config(file)
    assert [source.path for source in config.images] == ["2024-13-45", "2024-01-05"]
    assert [(entry.path, entry.aspect) for entry in config.feedback] == [("a.csv", "reward"), ("a.csv", "b")]


@pytest.mark.parametrize(
    ("value", "message"),
    [("[0x_]", "line 1.*this is no int"), ("[!!timestamp a]", "no timestamp"), (str([[1] * 99] * 99), "and 94 more$")],
    ids=["number", "date", "many"],
)
def test_wrong_settings_get_a_short_message(tmp_path, value, message):
    (file := tmp_path / "a.yaml").write_text(f"images: {value}")
    with pytest.raises(ConfigError, match=message) as raised:
        read_config(file)
    assert len(str(raised.value)) < 1200


def test_a_message_that_quotes_much_is_cut_in_the_middle(tmp_path):
    (file := tmp_path / "a.yaml").write_text(f"? {'k' * 50_000}\n: 1")
    with pytest.raises(ConfigError, match=r"unknown key 'k+ \[\.\.\.\] k+'\. Choose from") as raised:
        read_config(file)
    assert len(str(raised.value)) < 1600


def read(file):
    return read_table(str(file), file.name, {"image", "rating"})


@pytest.mark.slow
def test_a_formatted_empty_cell_in_a_sheets_last_column_costs_nothing(tmp_path):
    book = openpyxl.Workbook()
    for number, row in enumerate([["image", "rating"], *([f"{n}.png", n] for n in range(1000))], 1):
        book.active.cell(number, 1, row[0])
        book.active.cell(number, 2, row[1])
        book.active.cell(number, 16_384).font = Font(bold=True)
    book.save(tmp_path / "a.xlsx")
    tracemalloc.start()
    table = read(tmp_path / "a.xlsx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [row.values for row in table.rows] == [{"image": f"{n}.png", "rating": n} for n in range(1000)]
    assert table.rows[-1].where == "line 1001 of sheet 'Sheet'"
    assert peak < 20e6  # whole rows would take 130 MB


@pytest.mark.parametrize("piece", ["a", "a" * 99 + "\n"], ids=["one line", "many lines"])
def test_an_enormous_cell_names_its_line(tmp_path, piece):
    cell = piece * (MAX_ROW_BYTES // len(piece) + 10)
    (tmp_path / "a.csv").write_text(f'image,rating,note\na.png,1,\nb.png,2,"{cell}"\n')
    with pytest.raises(InputError, match=r"^a\.csv, line 3: this row is over the limit of 16 MiB"):
        read(tmp_path / "a.csv")


@pytest.mark.slow
def test_a_stray_quote_in_a_large_file_is_still_a_plain_character(tmp_path):
    rows = f"b.png,2,{'a' * 100_000}\n" * 200
    (tmp_path / "a.csv").write_text(f'image,rating,note\na.png,1,"so so\n{rows}')
    assert len(read(tmp_path / "a.csv").rows) == 201


def test_very_wide_text_files(tmp_path):
    (file := tmp_path / "a.csv").write_text("image,rating" + "," * 16_000 + "\na.png,1\n" * 3000)
    assert (read(file).columns, len(read(file).rows)) == (["image", "rating"], 3000)
    file.write_text("image,rating" + "," * 17_000 + "\na.png,1\n")
    with pytest.raises(InputError, match="over the limit of 16,384 columns"):
        read(file)


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_a_prompt_over_the_limit_rejects_its_row(tmp_path, name):
    folder, long = Folder(tmp_path, "a.png"), "a" * 1_000_001
    folder.write("a.json", [{"image": "a.png", "rating": 1, "prompt": prompt} for prompt in ("short", long)])
    (tmp_path / "a.csv").write_text(f"image,rating,prompt\na.png,1,short\na.png,1,{long}\n")
    rows = folder.read({"kind": "rating", "path": name})
    assert [row["status"] for row in rows] == ["ok", "rejected"]
    assert rows[1]["reason"].endswith("'prompt' has 1,000,001 characters, over the limit of 1,000,000")


def test_deep_json(tmp_path):
    deep = '{"image": "a.png", "rating": ' + "[" * 200 + "]" * 200 + "}"
    (tmp_path / "a.jsonl").write_text(f"{deep}\n{json.dumps({'image': 'a.png', 'rating': 1})}")
    assert [row.problem for row in read(tmp_path / "a.jsonl").rows] == ["not valid JSON: nested too deeply", None]
    (tmp_path / "a.json").write_text(f"[{deep}]")
    with pytest.raises(InputError, match="the limit is 100 levels"):
        read(tmp_path / "a.json")
