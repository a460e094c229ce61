"""A change to several files is whole after a crash, or has not begun."""

import itertools

import pytest

from curation_pipeline.core.store import journal
from curation_pipeline.errors import InputError, StoreError
from curation_pipeline_tests.app.answers.reading import used_by_pipeline
from curation_pipeline_tests.support.routes import Routes

NEW_NAME = "Ж" * 80
STEPS_ON_DISK = 9  # the commit, six files that are moved into place, and two that are deleted


class Crash(BaseException):
    """Stands for the end of the process."""


def rename_and_crash(box, image, steps_until_crash):
    app = Routes(box)
    app.ask("settings", like="sharp")
    app.answer("stars", [image], 3)
    app.answer("likes", [image], 1)
    steps = itertools.count()

    def until_crash(function):
        def call(*arguments):
            if next(steps) == steps_until_crash:
                raise Crash
            function(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "move", until_crash(journal.move))
        patch.setattr(journal, "_delete", until_crash(journal._delete))
        with pytest.raises(Crash):
            app.rename("aspect", "reward", NEW_NAME, id="once")


def answers_in(aspect, image):
    return {(aspect, "stars", "ann", image): "3", (aspect, "likes", "ann", image): "1"}


@pytest.mark.parametrize("steps_until_crash", range(STEPS_ON_DISK))
def test_the_app_opens_on_the_old_name_or_the_new(listed, ids, steps_until_crash):
    rename_and_crash(listed, ids[0], steps_until_crash)
    app = Routes(listed)
    aspect = NEW_NAME if steps_until_crash else "reward"
    assert app.ask("state")["aspects"] == [aspect]
    assert app.stored() == answers_in(aspect, ids[0])
    assert app.workspace.answers.settings(aspect)["like"] == "sharp"
    app.rename("aspect", "reward", NEW_NAME, id="once")  # as the page sends it again
    app.undo()
    assert app.stored() == answers_in("reward", ids[0])


def test_a_run_never_reads_half_a_change(listed, ids):
    rename_and_crash(listed, ids[0], STEPS_ON_DISK - 2)
    with pytest.raises(InputError, match="Run again"):
        used_by_pipeline(listed)
    assert used_by_pipeline(listed) == answers_in(NEW_NAME, ids[0])


def test_an_interrupted_change_touches_nothing_outside_its_folder(tmp_path):
    (tmp_path / "answers" / ".change").mkdir(parents=True)
    (tmp_path / "answers" / ".change" / "plan.json").write_text(
        '{"format_version": 1, "write": [], "delete": ["../a"]}'
    )
    (tmp_path / "a").touch()
    with pytest.raises(StoreError, match="outside its folder"):
        journal.finish_change(tmp_path / "answers")
    assert (tmp_path / "a").exists()
