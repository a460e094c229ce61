"""Simulated models of known quality get the grades that they deserve."""

import numpy as np
import pytest

from curation_pipeline.evaluation.verdict.grades import grade_of_accuracy
from curation_pipeline_tests.evaluation.simulated import Study, pictures
from curation_pipeline_tests.support.projects import Sandbox


def with_noise(deviation):
    return lambda image: image.rating + np.random.default_rng([2, image.number]).normal(0, deviation)


@pytest.mark.slow
def test_each_model_is_called_what_it_is(tmp_path, resnet):
    study = Study(Sandbox(tmp_path, resnet), pictures(40, generator_gap=0), lambda image: f"{image.number}.png")
    for noise, words in {0.3: "good.", 1.1: "fair:", 2.5: "weak:", 1000: "no better than chance"}.items():
        judged = study.judged(with_noise(noise))
        assert judged.verdict.text.startswith(f"For quality, the model is {words}")
        right = round(100 * judged.value("checkpoint", "pairs_in_order"))
        assert f"it picks the one that was rated higher about {right} times in 100" in judged.verdict.text
        assert "Guessing gives 50." in judged.verdict.text
        assert "measured on 320 images" in judged.verdict.text
        assert not any(term in judged.verdict.text for term in ("SRCC", "correlation", "interval"))


@pytest.mark.slow
def test_a_handful_of_labels_make_no_model_good_or_useless(tmp_path, resnet):
    study = Study(Sandbox(tmp_path, resnet), pictures(generator_gap=0)[:6], lambda image: f"{image.number}.png")
    assert study.judged(with_noise(0.5)).verdict.grade == "untested"


def test_far_above_chance_among_many_classes_is_not_yet_good():
    assert (grade_of_accuracy(0.7, 0.68, 0.1), grade_of_accuracy(0.85, 0.83, 0.1)) == ("fair", "good")


@pytest.mark.slow
@pytest.mark.parametrize("likes", [0, 1, 2])
def test_labels_that_nearly_all_tie_show_no_model_to_be_useless(tmp_path, resnet, likes):
    made = [image._replace(of_prompt=0, of_itself=float(image.number < likes)) for image in pictures(generator_gap=0)]
    study = Study(Sandbox(tmp_path, resnet), made, lambda image: f"{image.number}.png")
    # The liked images are scored in the very middle.
    assert study.judged(lambda image: 80.5 if image.of_itself else image.number).verdict.grade == "untested"
