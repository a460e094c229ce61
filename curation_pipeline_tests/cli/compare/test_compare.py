"""`curation compare`, through the command."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

from curation_pipeline import load_reward
from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline_tests.support.projects import Sandbox, one_pool, read_rows, write_rows

pytestmark = pytest.mark.slow

IN_USE = "the checkpoint in use"


@pytest.fixture(scope="module")
def box(tmp_path_factory, resnet):
    """Each scene's four images are by the generators g0 (the worst) to g3."""
    box = Sandbox(tmp_path_factory.mktemp("compared") / "pets", resnet).with_images(30).with_feedback("rating")
    rank = {name: sorted(scene, key=scene.get).index(name) for scene in box.scenes for name in scene}
    box.edit("rating.csv", lambda rows: [row | {"Model": f"g{rank[row['image']]}"} for row in rows])
    box.run("image_scores")
    return box


@pytest.fixture
def compare(box, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and returns what it prints and the rows of its CSV file."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, on=box):
        (tmp_path / "out.csv").unlink(missing_ok=True)
        output = on.cli("compare", *arguments, "--output", "out.csv").stdout
        return output, read_rows(tmp_path / "out.csv")

    return run


def figures(rows, measure=""):
    return {(row["name"], row["against"]): float(row["value"]) for row in rows if measure in row["measure"]}


def noisy(box, path, split=None, **more):
    """Writes the ratings plus noise as a file of scores, and returns their rank correlation in the split."""
    rng, rows = np.random.default_rng(0), read_rows(box.root / "rating.csv")
    scored = [{"image": row["image"], "score": float(row["rating"]) + rng.normal(0, 2), **more} for row in rows]
    write_rows(path, scored)
    kept = [place for place, row in enumerate(rows) if split in (None, row["split"])]
    return stats.spearmanr([scored[i]["score"] for i in kept], [float(rows[i]["rating"]) for i in kept])[0]


def test_a_file_of_scores_meets_the_checkpoint_on_the_test_rows(box, compare, tmp_path):
    wanted, test = noisy(box, tmp_path / "other.csv", "test"), read_rows(box.root / "rating.csv")
    test = [row for row in test if row["split"] == "test"]
    scores = load_reward(box.project.checkpoint()).score([box.photos / row["image"] for row in test])
    of_checkpoint = stats.spearmanr(scores, [float(row["rating"]) for row in test])[0]
    output, rows = compare("other.csv")
    assert figures(rows) == pytest.approx(
        {(IN_USE, ""): of_checkpoint, ("other.csv", ""): wanted, (IN_USE, "other.csv"): of_checkpoint - wanted}
    )
    assert f"Clearly ahead: {IN_USE} against other.csv" in output
    assert "What other.csv was trained on is not known" in output
    assert (
        "Left out for all: 72 of 120 rows, since the checkpoint in use was trained"
        in compare("other.csv", "--split", "all")[0]
    )


def test_the_forms_of_a_score_file_agree(box, compare, tmp_path):
    wanted, rows = noisy(box, tmp_path / "plain.csv"), read_rows(tmp_path / "plain.csv")
    (tmp_path / "map.json").write_text(json.dumps({row["image"]: float(row["score"]) for row in rows}))
    lines = [f"C:\\data\\photos\\{row['image']};{-float(row['score'])};1".replace(".png", "#") for row in rows]
    text = "\r\n".join(["Filename;NIQE;seed", *lines]).replace(".", ",").replace("#", ".png")
    (tmp_path / "excel.csv").write_text(text, encoding="utf-16")
    output, found = compare("plain.csv", "map.json", "excel.csv:-niqe", "--split", "all")
    assert [value for (_, against), value in figures(found).items() if not against] == pytest.approx([wanted] * 3)
    assert "Clearly" not in output
    assert "The order of excel.csv:niqe is backwards" in compare("plain.csv", "excel.csv:niqe", "--split", "all")[0]
    with pytest.raises(InputError, match="not clear which column"):
        compare("excel.csv")


def test_there_is_no_verdict_without_a_comparison(box, compare, tmp_path):
    rows = read_rows(box.root / "rating.csv")
    write_rows(tmp_path / "alike.csv", [{"image": row["image"], "score": 1} for row in rows])
    output = compare("alike.csv")[0]
    assert (f"Cannot tell: {IN_USE} against alike.csv, undefined" in output, "Clearly" in output) == (True, False)
    write_rows(tmp_path / "two.csv", [{"image": rows[0]["image"], "score": 1, "aspect": name} for name in "ab"])
    with pytest.raises(InputError, match="Its aspects are a, b"):
        compare("two.csv")


def test_its_own_scores_as_a_file_tie_with_the_checkpoint(box, compare):
    box.cli("score", box.photos, "--output", "own.parquet")
    assert figures(compare("own.parquet")[1])["own.parquet", IN_USE] == pytest.approx(0, abs=1e-3)


def test_what_a_file_lacks_is_counted_and_what_is_wrong_is_named(box, compare, tmp_path):
    noisy(box, path := tmp_path / "other.csv")
    rows = read_rows(path)
    write_rows(path, [*(row for row in rows if row["image"] != "s4_0.png"), {"image": "gone.png", "score": 1}])
    output, found = compare("other.csv")
    assert "1 of 24 rows, since other.csv has no score" in output
    assert "The first is line 121: no image is named 'gone.png'" in output
    assert {row["n"] for row in found} == {"23"}
    for row, cause in [("high", "line 122: 'score' is not a number"), (99, "line 18 and line 122 give the same")]:
        write_rows(path, [*rows, {"image": "s4_0.png", "score": row}])
        with pytest.raises(InputError, match=cause):
            compare("other.csv")


def test_another_encoders_project_and_the_rows_that_it_trained_on(box, compare, tmp_path, clip):
    other = box.copy_to(tmp_path / "other").set(encoder=clip)
    shutil.rmtree(other.root / "work")
    other.edit("rating.csv", lambda rows: [r | {"split": "train"} if r["image"][:3] == "s4_" else r for r in rows])
    shutil.copytree(other.run("reward_checkpoint").checkpoint(), tmp_path / "copy")
    output, rows = compare("other", "copy", box.project.checkpoint().name[:6])
    assert "4 of 24 rows, since other was trained on their images" in output
    assert figures(rows)["other", "copy"] == pytest.approx(0, abs=1e-3)
    assert {row["n"] for row in rows} == {"20"}
    other.edit("rating.csv", lambda rows: [row | {"split": "train"} for row in rows]).run("reward_checkpoint")
    other.cli("pin", other.project.metadata("reward_checkpoint")["candidate"])
    with pytest.raises(InputError, match=r"no row of rating\.csv is left"):
        compare("other")


def test_generators_say_which_images_lack_a_name_or_a_prompt(compare, rated, clip, tmp_path):
    rated.set(encoder=clip).with_images(0, unlabelled=3)
    rated.edit("rating.csv", lambda rows: [row | {"model": row["image"][-5]} for row in rows]).run("image_scores")
    assert "Left out: 12 images with no value for 'model'" in compare("--by", "model", on=rated)[0]
    for folder in "01":
        (tmp_path / folder).mkdir()
        shutil.copy(rated.photos / f"s0_{folder}.png", tmp_path / folder / "a.png")
    assert "It reads prompts, and 2 of these images have none" in compare("0", "1", on=rated)[0]


def test_votes_on_one_pool_need_leave_to_use_images_that_were_seen(compare, tmp_path, resnet):
    pool = Sandbox(tmp_path / "pool", resnet).with_images(10)
    write_rows(tmp_path / "truth.csv", [{"image": k, "reward": v} for k, v in one_pool(pool, 400).items()])
    pool.run("reward_checkpoint")
    with pytest.raises(InputError, match="--seen-images allows"):
        compare("truth.csv", on=pool)
    output, rows = compare("truth.csv", "--seen-images", on=pool)
    votes = [row for row in pool.rows("judgements") if row["split"] == "test"]
    trained = {frozenset(row["image_ids"]) for row in pool.rows("judgements") if row["split"] == "train"}
    assert {int(row["n"]) for row in rows} == {sum(frozenset(row["image_ids"]) not in trained for row in votes)}
    assert "pair.csv: accuracy" in output


def test_generators_by_a_column(box, compare):
    output, rows = compare("--by", "model")
    means = np.sort([list(scene.values()) for scene in box.scenes]).mean(0)
    assert [figures(rows, "plain answers")[f"g{n}", ""] for n in range(4)] == pytest.approx(means, abs=1e-3)
    for measure in ("the score of", "consensus"):
        assert [name for name, against in figures(rows, measure) if not against] == ["g3", "g2", "g1", "g0"]
    assert "prompt by prompt, on 30 shared prompts" in output
    assert "higher on 30 of 30 prompts" in output
    assert "It was trained on 72 of these images" in output
    with pytest.raises(ConfigError, match="Did you mean 'model'"):
        compare("--by", "modle")
    assert "They share too few prompts to be paired" in compare("--by", "prefix")[0]


def test_generators_as_folders(box, compare, tmp_path):
    for number, scene in enumerate(box.scenes[:12]):
        for folder, pick in (("old", min), ("new", max)):
            (tmp_path / folder).mkdir(exist_ok=True)
            shutil.copy(box.photos / pick(scene, key=scene.get), tmp_path / folder / f"{number}.png")
    (tmp_path / "new" / "broken.png").write_bytes(b"")
    output, rows = compare("old", "new")
    assert "file name by file name, on 12 shared file names" in output
    assert "Left out: 1 file of new that cannot be read. The first is broken.png" in output
    assert figures(rows, "consensus")["new", "old"] > 2
    alone = compare("old", "new", box.project.checkpoint())[1]
    assert figures(alone) == figures(rows, "the score of")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["zzz"], "no file or folder"), (["a", "a"], "given twice"), (["."], "neither a checkpoint nor a project")],
)
def test_wrong_arguments(compare, arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        compare(*arguments)
