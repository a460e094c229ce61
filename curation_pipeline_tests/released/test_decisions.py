"""The app's review decisions open in each of their formats. Formats 1 and 2 are in the released work folders."""

from pathlib import Path

from curation_pipeline.feedback.decisions.saved import read_decisions


def test_decisions_of_format_3_open():
    file = Path(__file__).with_name("review-decisions-3.json")
    (taken_back,) = read_decisions([file], with_undone=True).values()
    assert (taken_back.action, len(taken_back.image_ids)) == ("undo", 1)
    assert not read_decisions([file])
