"""Reading pickles of plain data."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.serving.plain_pickle import load_plain

_LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()


@pytest.mark.slow
@given(st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)), st.integers(3, 5))
def test_plain_data_reads_as_pickle_reads_it(value, protocol):
    assert load_plain(pickle.dumps(value, protocol)) == value
