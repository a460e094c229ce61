"""The parts of a file's name."""

import posixpath

from hypothesis import example, given
from hypothesis import strategies as st

from curation_pipeline.images.locations import suffix


@given(st.text("aB./", max_size=8))
@example("photos.old/.hidden")
@example("photos/..a.JPG")
def test_a_suffix_is_the_standard_librarys_in_lower_case(name):
    assert suffix(name) == posixpath.splitext(name)[1].lower()
