"""What a user is told about a request that the app cannot take."""

import json
import re

import pytest
from pydantic import Field

from curation_pipeline.app.api import table  # noqa: F401  It imports every kind of request.
from curation_pipeline.app.refusals import parse_request
from curation_pipeline.app.requests.base import AspectRequest
from curation_pipeline.errors import Rejected

VALIDATORS_WORDS = re.compile(r"should|Input|Field required|Value error|Extra inputs|\.\d+:|JSON")
WRONG_VALUES = [None, "", " ", "x" * 900, -1, 0.5, 10**30, [], [""], ["x" * 900] * 20, {}, [{}]]


class Order(AspectRequest):
    to: str = Field("kept", title="The export's name", min_length=1, max_length=5)
    best_count: int = Field(1, ge=1)


def subclasses(base):
    return [base, *(descendant for child in base.__subclasses__() for descendant in subclasses(child))]


@pytest.mark.parametrize(
    ("body", "sentence"),
    [
        ('{"to": ""}', "The export's name cannot be empty."),
        ('{"to": "chosen"}', "The export's name is too long: it may have up to 5 characters."),
        ('{"best_count": 0}', "The best count must be at least 1."),
        ('{"best_count": 2.5}', "The best count must be a whole number."),
        ('{"colour": 1}', "The app does not understand this request. Reload the page."),
        ("{", "The app does not understand this request. Reload the page."),
    ],
)
def test_a_mistake_is_explained_in_a_sentence(body, sentence):
    with pytest.raises(Rejected) as refusal:
        parse_request(Order, body.encode())
    assert str(refusal.value) == sentence


def test_no_field_of_any_request_is_refused_in_the_validators_words():
    messages = set()
    for request_model in subclasses(AspectRequest):
        for field in request_model.model_fields:
            for value in WRONG_VALUES:
                try:
                    parse_request(request_model, json.dumps({field: value}).encode())
                except Rejected as refusal:
                    messages.add(str(refusal))
    assert len(messages) > 20
    assert [message for message in messages if VALIDATORS_WORDS.search(message)] == []
