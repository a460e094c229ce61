import shutil

from selenium.webdriver import ActionChains, Keys

from curation_pipeline_tests.support.servers import wait_for

HOSTILE = "<img src=x onerror=document.title='run'></script><b>bold</b>"


def test_a_reviewer_decides_by_keyboard_and_the_next_run_applies_it(rated, browser, tmp_path):
    rated.with_images(5).with_feedback("rating", wrong_every=9).edit(
        "rating.csv", lambda rows: [row | {"prompt": HOSTILE + row["image"][:-6]} for row in rows]
    )
    labels = (rated.root / "rating.csv").read_bytes()
    browser.get(rated.materialize().report().as_uri())
    assert "training labels look wrong" in browser.find_element("id", "conclusions").text
    assert browser.find_element("css selector", "#review .prompt").text.startswith(HOSTILE)
    assert not browser.find_elements("css selector", "b, img:not([src^='data:'])")

    fixed, kept, dropped = (row["sample_id"] for row in rated.rows("review_queue")[:3])
    ActionChains(browser).send_keys(Keys.ARROW_RIGHT, "e", "many", Keys.ENTER).perform()
    assert browser.find_element("id", "status").text.startswith("0 of")
    ActionChains(browser).send_keys(Keys.BACKSPACE * 4, "3.25", Keys.ENTER, "k", "d", "s").perform()
    shutil.copy(wait_for(lambda: next(tmp_path.glob("downloads/*.json"), None), 20), rated.root)

    rated.materialize()
    judgements = {row["sample_id"]: row for row in rated.rows("judgements")}
    assert (judgements[fixed]["target"], judgements[kept]["decision"], judgements[dropped]["status"]) == (
        [3.25],
        "keep",
        "set_aside",
    )
    assert not {fixed, kept, dropped} & {row["sample_id"] for row in rated.rows("review_queue") if row["flagged"]}
    assert (rated.root / "rating.csv").read_bytes() == labels

    rated.edit(
        "rating.csv",
        lambda rows: [row | {"rating": 2} if n == judgements[fixed]["row"] else row for n, row in enumerate(rows)],
    )
    assert rated.run("judgements").metadata("judgements")["decisions_lapsed"] == 1
