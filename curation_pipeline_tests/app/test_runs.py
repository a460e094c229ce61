"""The pipeline's runs that the app starts."""

from curation_pipeline_tests.support.apps import serving


def test_a_run_that_fails_says_why(ran, tmp_path):
    box = ran.copy_to(tmp_path / "pets")  # its images are embedded already, so the run loads no model
    (box.root / "rating.csv").write_text("picture,stars\ns0_0.png,3\n")
    with serving(box) as app:
        app.ask("run")
        run = app.wait_until(lambda state: state["run"]["state"] != "running", 120, every=0.5)["run"]
    assert run["state"] == "failed"
    assert run["text"].startswith("rating.csv has no column 'image'.")
