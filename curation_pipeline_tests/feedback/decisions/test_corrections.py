import json

import pytest

from curation_pipeline.core.errors import InputError
from curation_pipeline_tests.support.projects import study


def fixed(box, label):
    """The first judgement's label, once a decision corrects it."""
    file = box.root / "review_decisions.json"
    file.unlink(missing_ok=True)
    first = box.run("judgements").table("judgements")["sample_id"][0].as_py()
    file.write_text(json.dumps({"decisions": [{"sample_id": first, "action": "fix", "label": label}]}))
    return box.run("judgements").table("judgements")["label"][0].as_py()


def test_a_rating_is_corrected_only_to_its_scale(rated):
    assert fixed(rated, "5") == "5"  # the means stop short of it
    with pytest.raises(InputError, match=r"review_decisions\.json, decision 0: the rating 45 is far from"):
        fixed(rated, "45")
    study(rated)
    with pytest.raises(InputError, match="from 1 to 5"):
        fixed(rated, "6")
    assert fixed(rated.set(feedback=[{"kind": "rating", "path": "rating.csv", "range": [1, 7]}]), "6") == "6"


def test_a_class_is_corrected_only_to_one_that_exists(rated):
    assert fixed(rated.with_feedback("class"), "dark") == "dark"
    with pytest.raises(InputError, match=r"no label has the class 'darc'\. Did you mean 'dark'"):
        fixed(rated, "darc")
    (rated.root / "map.json").write_text(json.dumps({"dark": "night", "light": "day", "x": "dusk"}))
    rated.set(feedback=[{"kind": "class", "path": "class.csv", "class_map": "map.json"}])
    assert [fixed(rated, label) for label in ("dark", "dusk")] == ["night", "dusk"]
    with pytest.raises(InputError, match="'blurr' is not in the class map"):
        fixed(rated, "blurr")
