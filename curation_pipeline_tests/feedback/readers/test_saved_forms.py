"""Feedback files as people save them give the judgements of the clean file."""

import csv
import io
import json
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.errors import InputError
from curation_pipeline.feedback.readers.tables import read_table
from curation_pipeline_tests.feedback.folder import Folder
from curation_pipeline_tests.support.projects import picture

HEADER = ["image", "rating", "prompt"]
ROWS = [["sub/café.png", 4.5, "NA"], ["007", 3, "null"], ["b.png", 1.25, 'a "cat", wet; très\nfâché']]


def delimited(rows=ROWS, header=HEADER, delimiter=",", end="\n", above=(), encoding="utf-8"):
    csv.writer(
        text := io.StringIO(), delimiter=delimiter, lineterminator=end, quoting=csv.QUOTE_ALL if end == "\r" else 0
    ).writerows([*above, header, *rows])
    return text.getvalue().encode(encoding)


def changed(column, change):
    return [[change(cell) if index == column else cell for index, cell in enumerate(row)] for row in ROWS]


def workbook():
    book = openpyxl.Workbook()
    for row in [["Ratings, week 3"], [], HEADER, *changed(0, lambda name: 7 if name == "007" else name)]:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), buffer := io.BytesIO())
    return buffer.getvalue()


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FORMS = {
    "semicolons.csv": delimited(changed(1, lambda rating: str(rating).replace(".", ",")), delimiter=";"),
    "tabs.tsv": delimited(delimiter="\t"),
    "tabs.csv": delimited(delimiter="\t"),
    "mark.csv": delimited(encoding="utf-8-sig"),
    "utf16.txt": delimited(delimiter="\t", encoding="utf-16"),
    "windows.csv": delimited(end="\r\n", encoding="cp1252"),
    "mac.csv": delimited(end="\r"),
    "title.csv": delimited(above=[["Ratings; week 3, by Kim"], []]),
    "empty_rows.csv": delimited([[], ROWS[0], ["", "", ""], *ROWS[1:], []]),
    "header.csv": delimited(header=[" Image", "RATING ", "Prompt"]),
    "backslashes.csv": delimited(changed(0, lambda name: name.replace("/", "\\"))),
    "decomposed.csv": unicodedata.normalize("NFD", delimited().decode()).encode(),
    "list.json": json.dumps(RECORDS).encode(),
    "lines.jsonl": "\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "table.parquet": parquet(),
    "sheet.xlsx": workbook(),
}


@pytest.fixture
def read(tmp_path):
    return Folder(tmp_path, "sub/café.png", "007.png", "b.png", "x/1.png", "y/1.png").read_file


@pytest.mark.parametrize("name", FORMS)
def test_a_saved_form_gives_the_clean_judgements(read, name):
    clean, found = (
        [(r["row"], r["image_ids"], r["target"], r["prompt"], r["status"]) for r in read(*file)]
        for file in (("a.csv", delimited()), (name, FORMS[name]))
    )
    assert found == clean
    assert [row[2:] for row in found] == [([rating], prompt, "ok") for _, rating, prompt in ROWS]


def test_a_bad_row_is_rejected_with_its_line_and_cause(read):
    rows = read("a.csv", "image,rating\nb.png,\n\nb.png,good\nnone.png,3\n1.png,3\nx/1.png,3\nb.png,nan\nb.png,4,5\n")
    expected = [
        "line 2: 'rating' is empty",
        "line 4: 'rating' is not a number: 'good'",
        "line 5: no image is named 'none.png'",
        "line 6: '1.png' matches 2 different files",
        None,
        "line 8: 'rating' is not a number",
        "line 9: it has 3 cells",
    ]
    assert [
        row["reason"] and row["reason"].removeprefix("a.csv, ")[: len(start)]
        for row, start in zip(rows, expected, strict=True)
    ] == expected


def test_a_missing_column_names_those_that_are_there(read):
    with pytest.raises(
        InputError, match=r"a.csv has no column 'rating'. Its columns are: image, score.*columns: \{rating"
    ):
        read("a.csv", "image,score\nb.png,1\n")


def test_pasted_spaces_and_full_width_digits(read, tmp_path):
    picture(9).save(tmp_path / "photos" / "my cat.png")
    (row,) = read("a.csv", "image,rating\nmy\u00a0cat.png,\uff14\uff0e\uff15\n")
    assert (row["status"], row["target"]) == ("ok", [4.5])


def test_an_empty_file_is_an_error_but_a_header_alone_is_no_feedback_yet(read):
    assert read("a.csv", "image,rating\n") == []
    with pytest.raises(InputError, match=r"a\.csv is empty"):
        read("a.csv", "")


def test_winners_probabilities_and_votes(read):
    winners = ["A", " b", "Left", "RIGHT", "Tie", "007.png"]
    rows = read("a.csv", "image_a,image_b,winner\n" + "".join(f"b.png,007.png,{w}\n" for w in winners), "pair")
    assert [row["target"][0] for row in rows] == [1, 0, 1, 0, 0.5, 0]
    assert read("b.csv", "image_a,image_b,votes_a,votes_b\nb,007,3,1\n", "pair")[0]["target"] == [0.75, 0.25]
    assert "not between 0 and 1" in read("c.csv", "image_a,image_b,p_a\nb,007,75\n", "pair")[0]["reason"]


def test_rankings_as_lists_in_a_cell_or_as_a_row_for_each_image(read):
    (listed,) = read("a.csv", 'images,ranks\n"[""b.png"", ""007.png""]","[2, 1]"\n', "ranking")
    (long,) = read("b.csv", "group,image,rank\ng,b.png,2\ng,007.png,1\n", "ranking")
    assert (listed["image_ids"], listed["target"]) == (long["image_ids"], [2, 1])


def test_limits_on_group_size_and_nesting(read):
    assert (
        "over the limit"
        in read("a.json", json.dumps([{"images": ["b.png"] * 1001, "winner": 0}]), "choice")[0]["reason"]
    )
    with pytest.raises(InputError, match="nested too deeply"):
        read("b.json", "[" * 100_000)


@given(
    texts=st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0\x1a"), min_size=1).filter(str.strip),
        min_size=1,
        max_size=5,
    ),
    delimiter=st.sampled_from(",;\t"),
)
@pytest.mark.slow
def test_any_quoted_text_survives(tmp_path, texts, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(
        [HEADER, *(["a", 1, t] for t in texts)]
    )
    (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    assert [row.values["prompt"] for row in read_table(str(tmp_path / "a.csv"), "a.csv", HEADER).rows] == texts
