"""Which judgements a candidate is trained on."""

import pytest


@pytest.mark.slow
def test_auto_leaves_all_only_for_a_clear_lead(rated):
    def training_data(workdir):
        return rated.run("reward_checkpoint", workdir=workdir).metadata("reward_checkpoint")["data"]

    def with_slips(rows):
        return [row | {"rating": 15} if number % 13 == 0 else row for number, row in enumerate(rows)]

    rated.with_images(15).with_feedback("rating").set(cache="cache")
    assert training_data("clean") == "all"
    rated.edit("rating.csv", with_slips)
    assert training_data("spoiled") in ("cleaned", "subset")
