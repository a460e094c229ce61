"""The rules that every strategy obeys."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.errors import ConfigError
from curation_pipeline.mining.strategies.limits import apportion
from curation_pipeline.mining.strategies.selection import Pool, Selection


@given(
    count=st.integers(0, 60), parts=st.lists(st.tuples(st.integers(1, 9), st.integers(0, 20)), min_size=1, max_size=5)
)
def test_apportioning_fills_the_count_within_the_sizes(count, parts):
    shares, sizes = np.array(parts).T
    given_out = apportion(count, shares.astype(float), sizes)
    assert (given_out.sum(), (given_out <= sizes).all()) == (min(count, sizes.sum()), True)


def test_a_strategy_takes_each_judgement_once_and_is_told_of_wrong_positions():
    def taken(positions):
        zeros = np.zeros(6)
        pool = Pool(np.arange(6), zeros, zeros, zeros > 0, zeros.astype(int), [])
        selection = Selection(pool, SelectSettings(strategy="mine"), 4, 0)
        selection.take(positions, "why")
        return selection.positions

    assert [taken(positions) for positions in ([3, 1, 3, 1, 0, 5, 2], range(2), [])] == [[3, 1, 0, 5], [0, 1], []]
    for wrong in ([-1], [6], [0.5], [True, False], [[1]]):
        with pytest.raises(ConfigError, match="whole numbers from 0 to 5"):
            taken(wrong)


def test_giving_back_frees_the_place_and_the_cap():
    nothing = np.zeros(4)
    pool = Pool(np.arange(4), nothing, nothing, nothing > 0, np.array([0, 0, 1, 1]), [])
    selection = Selection(pool, SelectSettings(max_per_prompt=1), 2, seed=0)
    selection.take(np.arange(4), "first")
    selection.give_back(np.array([0]))
    selection.take(np.array([3, 1]), "second")
    assert (selection.positions, selection.reasons, selection.left) == ([2, 1], ["first", "second"], 0)


@pytest.mark.slow
def test_the_registries_and_their_base_classes_are_imported_without_torch():
    code = (
        "import sys\n"
        "from curation_pipeline.feedback.kinds import KINDS, Kind\n"
        "from curation_pipeline.mining.strategies import STRATEGIES, Selection\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
