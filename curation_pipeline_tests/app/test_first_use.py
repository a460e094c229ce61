"""From a bare folder to an exported selection, by the real command, real Dagster runs and a browser."""

import json
import os
import signal
from functools import partial

import numpy as np
from selenium.webdriver import Keys

from curation_pipeline import Project
from curation_pipeline_tests.support.apps import Page, started_app
from curation_pipeline_tests.support.labelling import STATUS, question
from curation_pipeline_tests.support.projects import picture
from curation_pipeline_tests.support.servers import free_port

# A model with random weights doubts few labels, so review's threshold is low. The rest only makes the run quicker.
SETTINGS_OF_SECOND_RUN = """
review: {threshold: 0.001, duplicate_cosine: 0.999999}
losses: {folds: 3}
train: {data: all}
evaluation: {compare: false, bootstrap: 20}
"""


def test_a_bare_folder_is_labelled_in_every_way_survives_a_kill_is_reviewed_and_exported(browser, resnet, tmp_path):
    folder, page, port, log = tmp_path / "my photos", Page(browser), free_port(), tmp_path / "log"
    (folder / "work").mkdir(parents=True)
    quality = {f"{'work/' * (number % 2)}{number}.png": number / 79 for number in range(80)}
    for name, level in quality.items():
        picture(list(name.encode()), level).save(folder / name)
    before = {name: (folder / name).read_bytes() for name in quality}
    started = partial(started_app, log, folder, "--port", str(port), "--no-browser", cwd=tmp_path)

    def label(way, count, respond):
        """Answers in the way that is on screen, and then switches to the next."""
        for _ in range(count):
            shown = question(page, {"pairs": 2, "choices": 4}.get(way, 1))
            respond([level_of[image] for image in shown])
        client.wait_until(lambda state: state["answers"].get(way) == count)
        page.press("w")

    def stars_for(level):
        return round(1 + 4 * level)

    with started("--encoder", resnet) as (client, process):
        browser.get(client.url)
        page.wait(".tile")
        assert client.ask("state")["run"]["state"] == "running"
        level_of = {image: quality[path] for path, image in client.ids().items()}
        page.chord(Keys.SHIFT, "l")
        label("stars", 10, lambda levels: page.press(str(stars_for(levels[0]))))
        label("likes", 4, lambda levels: page.click("[data-answer]", "Like" if levels[0] > 0.5 else "Dislike"))
        label("pairs", 4, lambda levels: page.press(Keys.ARROW_LEFT if levels[0] > levels[1] else Keys.ARROW_RIGHT))
        label("choices", 3, lambda levels: page.click(f"#question figure:nth-child({np.argmax(levels) + 1}) img"))
        page.wait("#question", "Type your classes first")
        page.press("c", "dark, light", Keys.ENTER)
        page.wait("[data-answer]", "light")
        label("classes", 4, lambda levels: page.press("2" if levels[0] > 0.5 else "1"))
        for number in range(60):  # by the same rater in another tab, with some slips
            (image,) = client.ask("question", way="stars", rater="me")["images"]
            right = stars_for(level_of[image])
            client.answer("stars", [image], 6 - right if number % 4 == 0 and right in (1, 5) else right, rater="me")
        page.press("u")
        page.wait(STATUS, "Undone")
        (undone,) = question(page)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        page.press(str(stars_for(level_of[undone])))
        page.wait(STATUS, "Not saved yet")

    with (folder / "curation.yaml").open("a") as settings:
        settings.write(SETTINGS_OF_SECOND_RUN)
    with started() as (client, _):
        page.wait(STATUS, "Open the new address")
        browser.get(client.url)
        page.wait(STATUS, "Saved")
        assert client.ask("state")["answers"] == {"stars": 70, "likes": 4, "pairs": 4, "choices": 3, "classes": 4}
        client.wait_until(lambda state: 3 < state["run"].get("done", 0) < 14, 300, every=0.1)
        state = client.wait_until(lambda state: state["run"]["state"] in ("done", "failed"), 300, every=0.5)
        assert (state["run"]["state"], state["problems"]) == ("done", [])
        project = Project.load(folder)
        assert len(project.table("judgements")) == 85
        assert project.metadata("judgements")["rejected"] == 0
        assert project.checkpoint().is_dir()

        page.click("nav a", "Review")
        page.click("#reviewer .strip [aria-label*='reward.stars.jsonl']")
        page.wait("#reviewer h3", "reward.stars.jsonl, line ")
        browser.execute_script("scrollTo(0, 0)")
        page.press("d")
        page.wait(".decided li", "dropped")
        client.wait_until(lambda state: state["scored_by"] == "80 answers")

        page.chord(Keys.SHIFT, "b")
        page.wait("#grid .tile")
        page.chord(Keys.SHIFT, "e")
        page.click("label", "Allow blank and blurred")  # as all these made-up pictures are
        page.chord(Keys.SHIFT, "e")
        page.press("12", Keys.ENTER)
        page.wait("#export-selected", "12")
        page.press(Keys.ENTER)
        page.wait("#exported", "Wrote 12 files")
        assert page.errors == []

    exported = folder / "curation_exports" / "kept"
    names = [json.loads(line)["file_name"] for line in (exported / "metadata.jsonl").read_text().splitlines()]
    assert [(exported / name).read_bytes() for name in names] == [before[name] for name in names]
    assert len(names) == 12
    assert np.mean([quality[name] for name in names]) > 0.7
    assert {name: (folder / name).read_bytes() for name in quality} == before
