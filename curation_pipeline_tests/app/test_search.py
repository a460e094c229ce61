import unicodedata
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from curation_pipeline.app.search import has_every_word, text_matches

PATHS = ["Sun1_blur.jpg", "sun2.jpg", "trip/Blurry SUN.png", unicodedata.normalize("NFD", "Café.jpg"), "Закат (1).jpg"]


@pytest.mark.parametrize(
    ("text", "found"),
    [("sun blur", [0, 2]), ("blur  SUN1", [0]), ("café", [3]), ("закат (1)", [4]), ("s.n", []), (" ", [0, 1, 2, 3, 4])],
)
def test_a_name_needs_every_word_in_any_order_case_and_unicode_form(text, found):
    assert np.flatnonzero(has_every_word(pa.chunked_array([PATHS]), text)).tolist() == found


@pytest.mark.parametrize("usual_cosine", [0.0, 0.22], ids=["as SigLIP", "as CLIP"])
@pytest.mark.parametrize(
    ("leads", "found"),
    [([11, 9, 5, 0, -3], [0, 1]), ([4, 3, 0, -2], []), ([9, 10, 8, 9], [0, 1, 2, 3]), ([6, 5, 1], [0, 1])],
    ids=["some cats and a lion", "no cat", "only cats", "a vague text"],
)
def test_a_text_keeps_only_the_pictures_that_show_it(usual_cosine, leads, found):
    vectors = np.tile([usual_cosine, np.sqrt(1 - usual_cosine**2)], (len(leads), 1))
    models = SimpleNamespace(logit_scale=100, encode_texts=lambda texts: np.tile([1.0, 0.0], (len(texts), 1)))
    cosines = usual_cosine + np.array(leads) / 100
    assert np.flatnonzero(text_matches(cosines, vectors, models)).tolist() == found
