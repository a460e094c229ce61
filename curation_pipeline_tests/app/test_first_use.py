"""From a bare folder to an exported selection, by the real command, real Dagster runs and a browser."""

import json
import os
import signal
from functools import partial

from selenium.webdriver import Keys

from curation_pipeline import Project
from curation_pipeline_tests.support.apps import Page, started_app
from curation_pipeline_tests.support.projects import picture
from curation_pipeline_tests.support.servers import free_port, wait_for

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
        page.click(f"#ways [data-value={way}]")
        size = {"pairs": 2, "choices": 4}.get(way, 1)
        for number in range(count):
            shown = wait_for(lambda: len(ids := page.all("#question figure", "dataset.id")) == size and ids, 60, 0.02)
            respond([level_of[image] for image in shown], number)
            wait_for(lambda shown=shown: page.all("#question figure", "dataset.id") not in (shown, []), 60, 0.02)
        assert client.ask("state")["answers"][way] == count

    def stars(levels, number):
        right = round(1 + 4 * levels[0])
        page.press(str(6 - right if number % 4 == 0 and right in (1, 5) else right))

    with started("--encoder", resnet) as (client, process):
        browser.get(client.url)
        page.wait(".tile")
        assert client.ask("state")["run"]["state"] == "running"
        level_of = {image: quality[path] for path, image in client.ids().items()}
        page.click("nav a", "Label")
        label("stars", 70, stars)
        label("likes", 4, lambda levels, _: page.click("[data-answer]", "Like" if levels[0] > 0.5 else "Dislike"))
        label("pairs", 4, lambda levels, _: page.press(Keys.ARROW_LEFT if levels[0] > levels[1] else Keys.ARROW_RIGHT))
        label(
            "choices",
            3,
            lambda levels, _: page.click(f"#question figure:nth-child({levels.index(max(levels)) + 1}) img"),
        )
        page.click("#ways [data-value=classes]")
        page.wait("#question", "Type your classes first")
        page.type("#classes", "dark, light", Keys.ENTER)
        page.wait("[data-answer]", "light")
        label("classes", 4, lambda levels, _: page.press("2" if levels[0] > 0.5 else "1"))
        page.press("u")
        page.wait("#receipt", "taken back")
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        page.press("1")
        page.wait("#receipt", "Not saved")

    with (folder / "curation.yaml").open("a") as settings:
        settings.write(SETTINGS_OF_SECOND_RUN)
    with started() as (client, _):
        page.wait("#problems", "Open the whole address")
        browser.get(client.url)
        assert client.ask("state")["answers"] == {"stars": 70, "likes": 4, "pairs": 4, "choices": 3, "classes": 3}
        client.wait_until(lambda state: 3 < state["run"].get("done", 0) < 14, 300, every=0.1)
        state = client.wait_until(lambda state: state["run"]["state"] in ("done", "failed"), 300, every=0.5)
        assert (state["run"], state["problems"]) == ({"state": "done"}, [])
        project = Project.load(folder)
        assert len(project.table("judgements")) == 84
        assert project.metadata("judgements")["rejected"] == 0
        assert project.checkpoint().is_dir()

        page.click("nav a", "Review")
        page.click("#reviewer .strip [aria-label*='reward.stars.jsonl']")
        page.wait("#reviewer h3", "reward.stars.jsonl, line ")
        browser.execute_script("scrollTo(0, 0)")
        page.press("d")
        page.wait(".decided li", "dropped")
        page.wait("#run", "lack your latest answers")
        client.wait_until(lambda state: state["scored_by"] == "80 answers")

        page.click("nav a", "Browse")
        page.wait("#found", "The score is from 80 answers, in stars.")
        assert min(level_of[image] for image in page.all("#grid .tile", "dataset.id")[:10]) > 0.6
        page.click("#show-cut")
        page.wait("#cut-value")
        page.type("#cut-value", Keys.CONTROL, "a", Keys.NULL, "3.5", Keys.ENTER)
        shown = [tile["values"] for tile in client.ask("images")["tiles"]]
        count = client.ask("cut", cut=3.5)["above"]["count"]
        page.click("#export-above", f"The {count} at")
        page.wait("#exported", f"Wrote {count} files")
        assert page.errors == []

    exported = folder / "curation_exports" / "kept"
    names = [json.loads(line)["file_name"] for line in (exported / "metadata.jsonl").read_text().splitlines()]
    assert [(exported / name).read_bytes() for name in names] == [before[name] for name in names]
    assert len(names) == count
    starred = {values["path"]: values["stars"] for values in shown if values["stars"] and values["liked"] is None}
    assert starred.keys() & set(names) == {name for name, stars in starred.items() if stars >= 3.5}
    assert 10 < count < 40
    assert {name: (folder / name).read_bytes() for name in quality} == before
