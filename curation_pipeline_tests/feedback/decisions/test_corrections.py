"""A reviewer's correction must be a label that makes sense."""

import json

import pytest

from curation_pipeline.errors import InputError
from curation_pipeline_tests.feedback.folder import judgements_of
from curation_pipeline_tests.support.projects import study


def fixed(box, label):
    """The first judgement's label, once a decision corrects it."""
    file = box.root / "review_decisions.json"
    file.unlink(missing_ok=True)
    first = judgements_of(box.root)[0]["sample_id"]
    file.write_text(json.dumps({"decisions": [{"sample_id": first, "action": "fix", "label": label}]}))
    return judgements_of(box.root)[0]["label"]


def test_a_rating_is_corrected_only_to_its_scale(labelled):
    assert fixed(labelled, "5") == "5"  # the means stop short of it
    with pytest.raises(InputError, match=r"review_decisions\.json, decision 0: the rating 45 is far from"):
        fixed(labelled, "45")
    study(labelled)
    with pytest.raises(InputError, match="from 1 to 5"):
        fixed(labelled, "6")
    assert fixed(labelled.set(feedback=[{"kind": "rating", "path": "rating.csv", "range": [1, 7]}]), "6") == "6"


def test_a_class_is_corrected_only_to_one_that_exists(labelled):
    assert fixed(labelled.with_feedback("class"), "dark") == "dark"
    with pytest.raises(InputError, match=r"no label has the class 'darc'\. Did you mean 'dark'"):
        fixed(labelled, "darc")
    (labelled.root / "map.json").write_text(json.dumps({"dark": "night", "light": "day", "x": "dusk"}))
    labelled.set(feedback=[{"kind": "class", "path": "class.csv", "class_map": "map.json"}])
    assert [fixed(labelled, label) for label in ("dark", "dusk")] == ["night", "dusk"]
    with pytest.raises(InputError, match="'blurr' is not in the class map"):
        fixed(labelled, "blurr")
