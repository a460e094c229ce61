"""The best guess from a fact that is not the picture, and the model's figures beside it."""

import json
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from curation_pipeline_tests.evaluation.simulated import GENERATORS, Study, pictures
from curation_pipeline_tests.support.projects import Sandbox, read_rows, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def box(tmp_path, resnet):
    return Sandbox(tmp_path / "project", resnet)


def by_prefix(image):
    return f"{image.generator}_{image.number}.png"


def by_number(image):
    return f"{image.number}.png"


def only_the_generator(image):
    return image.of_generator + np.random.default_rng([1, image.number]).normal(0, 0.2)


def roughly(image):
    return image.rating + np.random.default_rng([1, image.number]).normal(0, 0.6)


def share_in_order(made, score, alike=lambda image: None):
    pairs = [(a, b) for a, b in combinations(made, 2) if alike(a) == alike(b)]
    return np.mean([(1 + np.sign((a.rating - b.rating) * (score(a) - score(b)))) / 2 for a, b in pairs])


def test_the_figures_are_those_that_counting_every_pair_gives(box):
    made = pictures()
    scores = {image: roughly(image) for image in made}
    judged = Study(box, made, by_prefix).judged(scores.get)
    for metric, alike in {
        "pairs_in_order": lambda image: None,
        "pairs_same_fact": lambda image: image.generator,
        "pairs_alike": lambda image: (image.generator, image.prompt),
    }.items():
        assert judged.value("checkpoint", metric) == pytest.approx(share_in_order(made, scores.get, alike))
    assert judged.row("checkpoint", "pairs_alike")["n"] == 20 * len(GENERATORS)
    truth = spearmanr([(image.of_generator, image.rating) for image in made]).statistic
    assert judged.value("shortcut") == pytest.approx(truth, abs=0.01)
    assert judged.value("shortcut", "pairs_in_order") == pytest.approx(
        share_in_order(made, lambda image: image.of_generator), abs=0.01
    )


@pytest.mark.parametrize(
    ("fact", "layout"),
    [
        ("the file name's prefix", {"name": by_prefix}),
        ("the file name's prefix", {"name": lambda image: f"{image.generator}{image.number:04}.png"}),
        ("the last part of the file name", {"name": lambda image: f"{image.number}-{image.generator}.png"}),
        ("the folder", {"name": lambda image: f"{image.generator}/{image.prompt}/{image.number}.png"}),
        ("the image's size", {"name": by_number, "size": lambda image: 16 + GENERATORS.index(image.generator)}),
        ("the file's format", {"name": lambda image: f"{image.number}.{'png' if image.of_generator > 2 else 'jpg'}"}),
        ("the column 'maker'", {"name": by_number, "columns": lambda image: {"Maker": image.generator}}),
        ("the column 'cfg'", {"name": by_number, "columns": lambda image: {"cfg": 3 + image.of_generator}}),
    ],
)
def test_the_fact_is_found_unasked_wherever_it_is(box, fact, layout):
    made = [image._replace(of_generator=4.0 * (image.of_generator > 2)) for image in pictures()]
    verdict = Study(box, made, **layout).judged(only_the_generator).verdict
    assert verdict.shortcut.startswith(fact)
    assert verdict.grade == "chance"


@pytest.mark.parametrize("container", ["list.jsonl", "images.parquet"])
def test_a_column_beside_the_images_is_a_fact_too(box, container):
    made = pictures()
    study = Study(box, made, by_number)
    if container.endswith(".jsonl"):
        rows = [{"file_name": by_number(image), "maker": image.generator} for image in made]
        (box.photos / container).write_text("\n".join(map(json.dumps, rows)))
        box.set(images=[f"photos/{container}"])
    else:
        cells = [{"bytes": (box.photos / by_number(image)).read_bytes(), "path": by_number(image)} for image in made]
        pq.write_table(pa.table({"image": cells, "maker": [image.generator for image in made]}), box.root / container)
        box.set(images=[container])
    assert study.judged().fact == "the column 'maker'"


@pytest.mark.parametrize("kind", ["rating", "pair", "choice", "ranking", "class"])
def test_a_model_that_only_knows_the_generator_is_told_from_one_that_sees_more(box, kind):
    study = Study(box, pictures(prompts=60, generator_gap=1.2), by_prefix, kind)
    blind = study.judged(only_the_generator)
    assert blind.verdict.text.startswith("For quality, a shortcut explains much of the model's success")
    assert (blind.verdict.grade, blind.fact.startswith("the file name's prefix")) == ("chance", True)
    assert blind.value("shortcut") == pytest.approx(blind.value("checkpoint"), abs=0.1)
    seeing = study.judged()
    assert (seeing.verdict.grade, seeing.verdict.shortcut, seeing.fact) == ("good", None, blind.fact)


def test_a_generator_that_is_just_average_does_not_lower_the_shortcut(box):
    made = [image for image in pictures(prompts=30, generator_gap=3) if image.generator != GENERATORS[-1]]
    truth = spearmanr([(image.of_generator, image.rating) for image in made]).statistic
    assert Study(box, made, by_prefix).judged().value("shortcut") == pytest.approx(truth)


def test_each_side_of_a_pair_has_its_own_column(box):
    study = Study(box, pictures(), by_number, "pair", columns=lambda image: {"model": image.generator})
    assert study.judged().fact == "the column 'model'"


def test_for_two_classes_the_share_of_pairs_is_the_area_under_the_roc_curve(box):
    made = pictures()
    judged = Study(box, made, by_number, "class").judged(roughly)
    is_dog = [row["class"] == "dog" for row in read_rows(box.root / "labels.csv")]
    assert judged.value("checkpoint", "pairs_in_order") == pytest.approx(roc_auc_score(is_dog, [*map(roughly, made)]))


def test_with_no_pairs_that_share_both_the_effects_of_prompt_and_fact_are_removed(box):
    made = pictures(prompts=30, each=1)
    study = Study(box, made, by_prefix)
    judged = study.judged(roughly)
    design = np.array(
        [[image.prompt == f"a {n}" for n in range(30)] + [*map(image.generator.__eq__, GENERATORS)] for image in made],
        float,
    )
    both = np.array([(image.rating, roughly(image)) for image in made])
    residuals = both - design @ np.linalg.lstsq(design, both)[0]
    assert judged.value("checkpoint", "srcc_adjusted") == pytest.approx(spearmanr(residuals).statistic, abs=1e-4)
    assert judged.row("checkpoint", "pairs_alike")["n"] == 0
    assert "No pairs of images with different labels share their prompt and that fact." in judged.verdict.text
    assert judged.verdict.beats_chance
    assert study.judged(lambda image: only_the_generator(image) + image.of_prompt).verdict.grade == "chance"


def test_votes_that_are_always_between_two_generators_are_adjusted_too(box):
    study = Study(box, pictures(prompts=60, each=1, generator_gap=0.8), by_prefix, "pair")
    blind, seeing = study.judged(only_the_generator), study.judged()
    assert (blind.verdict.grade, blind.value("checkpoint", "pairs_adjusted")) == ("chance", pytest.approx(0.5, abs=0.1))
    assert (seeing.verdict.grade, seeing.value("checkpoint", "pairs_adjusted")) == ("good", 1)


def test_the_label_in_disguise_is_no_shortcut(box):
    def disguises(image):
        band = int(np.digitize(image.rating, [-0.5, 0.5]))
        return {
            "std": round(abs(image.rating), 1),
            "appeal": round(roughly(image)) + 5,
            "percent": round(50 + 15 * roughly(image)),
            "bucket": "xyz"[band],
            "look": ("bad", "good")[int(roughly(image) > 0)],
            "rater": ("ann", "bob")[int(roughly(image) > 0)],
            "WorkerId": ("ann", "bob")[int(roughly(image) > 0.5)],
            "split": ("train", "test")[int(image.rating > 1)],
            "id": f"x{image.rating:.4f}",
        }

    def name(image):
        return f"{('rejected', 'keepers')[int(image.rating > 0)]}/{image.number}.png"

    judged = Study(box, pictures(generator_gap=0), name, columns=disguises).judged(roughly)
    assert (judged.fact, judged.verdict.shortcut, judged.verdict.grade) == (None, None, "good")


@pytest.mark.parametrize("folders", [("cat", "dog"), ("n0212", "n0208")])
def test_a_class_folder_is_the_label_itself(box, folders):
    made = pictures(generator_gap=0)
    middle = np.median([image.rating for image in made])
    study = Study(box, made, lambda image: f"{folders[int(image.rating > middle)]}/{image.number}.png", "class")
    assert study.judged().fact is None


def test_a_column_that_varies_among_an_images_answers_is_no_fact_about_it(box):
    study = Study(box, pictures(generator_gap=0), by_number)
    rng = np.random.default_rng(0)
    ratings = [row | {"rating": float(row["rating"]) + rng.normal()} for row in read_rows(box.root / "labels.csv") * 3]
    moods = [("glum", "merry")[int(row["rating"] + rng.normal(0, 0.5) > 0)] for row in ratings]
    write_rows(box.root / "labels.csv", [row | {"mood": mood} for row, mood in zip(ratings, moods, strict=True)])
    assert study.judged().fact is None


def test_the_best_of_many_useless_facts_is_not_claimed(box):
    study = Study(box, pictures(prompts=8, generator_gap=0), by_prefix)
    rows = read_rows(box.root / "labels.csv")
    for rng in map(np.random.default_rng, range(8)):
        noise = [{f"setting_{n}": rng.choice(["p", "q", "r"]) for n in range(40)} for _ in rows]
        write_rows(box.root / "labels.csv", [row | cells for row, cells in zip(rows, noise, strict=True)])
        judged = study.judged(roughly)
        assert (judged.fact, judged.verdict.shortcut) == (None, None)
        assert "it is no shortcut" in judged.row("shortcut")["protocol"]


def test_a_fact_that_explains_little_does_not_head_the_verdict(box):
    judged = Study(box, pictures(prompts=60, generator_gap=0.45), by_prefix).judged()
    assert judged.fact.startswith("the file name's prefix")
    assert judged.verdict.text.startswith("For quality, the model is good.")
    assert "Among images that share their prompt and that fact, it picks the better one" in judged.verdict.text


def test_names_that_never_recur_across_prompts_predict_nothing(box):
    """Rare names here go with low ratings, so a guess that pooled them would seem to know something."""
    made = pictures(generator_gap=0)

    def name(image):
        return f"{'x' * image.number if image.rating < -0.5 else image.prompt.replace(' ', '')}y_{image.number}.png"

    assert Study(box, made, name).judged().fact is None
