"""Files without a header, labels under their images' names, and a column for each rater."""

import csv
import io
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline.feedback.readers.tables import read_table
from curation_pipeline_tests.feedback.folder import Folder

SCORES = {"a.png": 1600.5, "my cat.png": 2, "7.png": -0.25}


def lines(form):
    return "".join(form.format(name, score) + "\n" for name, score in SCORES.items())


def sheet():
    book = openpyxl.Workbook()
    for row in SCORES.items():
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SHAPES = {
    "comma.csv": lines("{0},{1}"),
    "turned.csv": lines("{1},{0}"),
    "tab.txt": lines("{0}\t{1}"),
    "space.txt": lines("{0} {1} "),
    "spaces_turned.txt": lines("{1}   {0}"),
    "space_header.txt": "image rating\n" + lines("{0} {1}"),
    "semicolon.csv": lines("{1};{0}").replace(".5", ",5").replace(".25", ",25"),
    "space_and_comma.txt": lines("{0} {1}").replace(".5", ",5").replace(".25", ",25"),
    "title.csv": "Scores\n\n" + lines("{0},{1}"),
    "stems.csv": lines("{0},{1}").replace(".png", ""),
    "sheet.xlsx": sheet(),
    "dict.json": json.dumps(SCORES),
    "stems.json": json.dumps({name[:-4]: score for name, score in SCORES.items()}),
    "rows.json": json.dumps(list(SCORES.items())),
    "records.json": json.dumps({name: {"rating": score, "n": 3} for name, score in SCORES.items()}),
    "series.json": json.dumps({"rating": SCORES}),
    "frame.json": json.dumps({"image": dict(enumerate(SCORES)), "rating": dict(enumerate(SCORES.values()))}),
}


@pytest.fixture
def read(tmp_path):
    return Folder(tmp_path, *SCORES).read_file


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_every_rating(read, name):
    assert [(*row["paths"], *row["target"]) for row in read(name, SHAPES[name])] == list(SCORES.items())


def test_columns_that_are_named_by_their_first_cells_keep_that_row(read):
    rows = read("a.csv", lines("{0},{1}"), columns={"image": "a.png", "rating": "1600.5"})
    assert [row["target"][0] for row in rows] == list(SCORES.values())


def test_two_numbers_without_a_header_are_asked_about(read):
    with pytest.raises(InputError, match=r"no header that says which column is 'rating'.* column_2 \(1600.5\)"):
        read("a.csv", lines("{0},{1},9"))
    assert [row["target"] for row in read("a.csv", lines("{0},{1},9"), columns={"rating": "column_3"})] == [[9]] * 3


def test_pairs_and_classes_without_a_header(read):
    assert [row["target"] for row in read("a.txt", "a.png 7.png 3 1\n7.png a.png 0 2\n", "pair")] == [
        [0.75, 0.25],
        [0, 1],
    ]
    assert [row["label"] for row in read("b.csv", "cat,a.png\ndog,7.png\n", "class")] == ["cat", "dog"]


def test_a_first_row_without_its_label_is_listed(read):
    rows = read("a.csv", "a.png,\n7.png,4\nmy cat.png,3\n")
    assert [row["reason"] for row in rows] == ["a.csv, line 1: 'rating' is empty", None, None]


def test_a_name_that_json_gives_twice_keeps_both_labels(read):
    assert [row["target"] for row in read("a.json", '{"a.png": 1, "a.png": 2}')] == [[1], [2]]


def test_a_column_for_each_rater(read):
    text = "image,Rater 1,rater_2,mean\na.png,4,5,4.5\n7.png,NA,2,2\nmy cat.png,,,\n7.png,x,,\n"
    assert [(row["rater"], row["label"], row["reason"]) for row in read("a.csv", text, rater_columns="rater*")] == [
        ("Rater 1", "4", None),
        ("rater_2", "5", None),
        ("rater_2", "2", None),
        (None, None, "a.csv, line 4: every one of 'rater_columns' is empty"),
        ("Rater 1", None, "a.csv, line 5, column 'Rater 1': 'rating' is not a number: 'x'"),
    ]
    with pytest.raises(InputError, match="list them under 'rater_columns'"):
        read("a.csv", text)
    with pytest.raises(InputError, match="no column 'judge_1' for 'rater_columns'"):
        read("a.csv", text, rater_columns=["judge_1"])
    with pytest.raises(ConfigError, match="'rater_columns' names the raters and their answers"):
        read("a.csv", text, rater_columns="rater*", columns={"rating": "mean"})


def test_numbered_raters_are_a_header(read):
    rows = read("a.csv", "image,1,2\na.png,cat,NA\n", "class", rater_columns=[1, 2])
    assert [(row["rater"], row["label"]) for row in rows] == [("1", "cat"), ("2", "NA")]


def test_the_encoding_can_be_named(read):
    data = "image,rating,prompt\na.png,4,żółć\n".encode("cp1250")
    assert read("a.csv", data, encoding="cp1250")[0]["prompt"] == "żółć"
    with pytest.raises(ConfigError, match="there is no encoding 'polish'"):
        read("a.csv", data, encoding="polish")


@given(
    prompts=st.lists(st.sampled_from(["a cat", "two\nlines", 'a "big", wet\n\ndog', "x, y"]), min_size=1, max_size=6),
    stray=st.sampled_from(['"a cat', '"Best" cat', 'a 12" pizza']),
    data=st.data(),
)
@pytest.mark.slow
def test_a_stray_quote_changes_no_other_record(tmp_path, prompts, stray, data):
    at, text = data.draw(st.integers(0, len(prompts))), io.StringIO()
    text.write("image,prompt,rating\n")
    csv.writer(text).writerows(["a.png", prompt, 4] for prompt in prompts[:at])
    line = text.getvalue().count("\n") + 1
    text.write(f"a.png,{stray},4\n")
    csv.writer(text).writerows(["a.png", prompt, 4] for prompt in prompts[at:])
    (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    rows = read_table(str(tmp_path / "a.csv"), "a.csv", ["image"]).rows
    assert [row.values["prompt"] for row in rows] == [*prompts[:at], stray, *prompts[at:]]
    assert rows[at].where == f"line {line}"


@pytest.mark.parametrize("line", ["{0},{1},3", "{1},3,{0}"])
def test_two_stray_quotes_join_no_records(tmp_path, line):
    prompts = ['"an open quote', "plain", 'a disc of 12"', '"two\nlines"']
    header = line.format("image", "prompt").replace("3", "rating")
    (tmp_path / "a.csv").write_text("\n".join([header, *(line.format(f"p{n}.png", p) for n, p in enumerate(prompts))]))
    table = read_table(str(tmp_path / "a.csv"), "a.csv", ["image"])
    assert [row.values["prompt"] for row in table.rows] == [*prompts[:3], "two\nlines"]


@pytest.mark.parametrize("text", [",id,note\n0,a,ok\n1,b,best", "photo,note\na,ok\nb,best", "1,3,ok\n2,4,best"])
def test_a_record_is_not_the_header_for_one_word(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert len(read_table(str(tmp_path / "a.csv"), "a.csv", ["best"]).rows) == 2
