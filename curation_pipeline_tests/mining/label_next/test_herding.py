from collections import Counter

import pytest
import torch

from curation_pipeline.mining.label_next.herding import herd

NOTHING = torch.zeros(0, 3)


def clusters(*sizes):
    noise = torch.randn(sum(sizes), 3, generator=torch.Generator().manual_seed(0))
    return torch.eye(3).repeat_interleave(torch.tensor(sizes), dim=0) + 0.01 * noise


def counts(rows, picks):
    return Counter(rows[picks].argmax(1).tolist())


def test_each_cluster_gets_its_share_however_far_out_it_lies():
    rows = clusters(60, 30, 10) * torch.tensor([1, 1, 9])
    assert counts(rows, herd(rows, NOTHING, 10, 0)) == {0: 6, 1: 3, 2: 1}


def test_what_is_known_is_not_asked_again():
    rows = clusters(20, 30, 30)
    assert counts(rows, herd(rows, clusters(10, 0, 0), 20, 10 / 90)) == {1: 10, 2: 10}


def test_a_batch_stays_diverse_beside_very_many_known_rows():
    rows = clusters(0, 60, 40)
    assert set(counts(rows, herd(rows, clusters(5000, 0, 0), 10, 0.5))) == {1, 2}


@pytest.mark.parametrize("rows", [torch.ones(4, 3), torch.zeros(4, 3), torch.zeros(4, 0)])
def test_picks_are_distinct_and_no_more_than_there_are(rows):
    assert sorted(herd(rows, rows[:0], 9, 0)) == [0, 1, 2, 3]
