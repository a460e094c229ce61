"""`where` keeps the records that have given values."""

import pytest

from curation_pipeline.errors import InputError
from curation_pipeline_tests.feedback.folder import read_project


def read_where(box, **where):
    return read_project(box.set(feedback=[{"kind": "rating", "path": "rating.csv", "where": where}]).root)


def flag_every_other_row(box):
    spellings = ["1", "0", " 1.0", ""]
    return box.edit("rating.csv", lambda rows: [row | {"Is Good": spellings[n % 4]} for n, row in enumerate(rows)])


@pytest.mark.parametrize("wanted", [1, "1", [1.0, 7], True])
def test_where_keeps_matching_rows_at_their_own_positions(labelled, wanted):
    feedback = read_where(flag_every_other_row(labelled), is_good=wanted)
    assert feedback.table["row"].to_pylist() == list(range(0, 60, 2))
    assert "leaves out 30 records" in feedback.metadata["note"]


@pytest.mark.slow
def test_check_says_how_many_records_are_left_out(rated):
    flag_every_other_row(rated).set(feedback=[{"kind": "rating", "path": "rating.csv", "where": {"is_good": 1}}])
    assert "leaves out 30 records" in rated.cli("check").stdout


def test_a_misspelt_value_or_column_is_explained(labelled):
    with pytest.raises(InputError, match="'split' holds test, train, val"):
        read_where(labelled, split="tran")
    with pytest.raises(InputError, match="Did you mean 'split'"):
        read_where(labelled, splt="train")
