"""Gives answers, sets flags and takes answers back. Each function edits the draft of one change.

A *way* is how an answer is given: by stars, likes, pairs, choices or classes. A *flag* is a pick or a reject.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import pyarrow.compute as pc

from curation_pipeline.app.answers.change import Change
from curation_pipeline.app.answers.lines import Answer, Line, new_line
from curation_pipeline.app.answers.wording import describe_answer, describe_flags, name_images
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.errors import Rejected
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.formats.curation_ui import question_key
from curation_pipeline.feedback.picks import PICKS_FILE

_NO_SUCH_IMAGE = "The project has no such image. It may have been deleted or edited."


def give_answer(
    change: Change, file: AnswerFile, id: str, rater: str, images: Sequence[str], answer: int | str
) -> None:
    """Stores an answer, in place of the rater's earlier one about these images in this file.

    `answer` is the rating, the class, or which image won. One that the pipeline would not read raises Rejected.
    """
    if len(set(images)) < len(images):
        raise Rejected("An image cannot be compared with itself.")
    results = change.results
    paths = paths_of(results, images)
    if len(paths) < len(images):
        raise Rejected(_NO_SUCH_IMAGE)
    prompt = results.shared_prompt(results.first_file_of_image[results.present_images(images)])
    line = new_line(file.way, id, rater, images, answer, paths=[paths[image] for image in images], prompt=prompt)
    change.step.description = describe_answer(file.way, line)
    is_stored = any(earlier.answer and earlier.answer.id == id for earlier in change.lines(file))
    if is_stored:  # so long ago that the history has forgotten it
        change.step.by = None
        return
    replace_answers(change, file, {line.question}, [line])


def give_stars(change: Change, file: AnswerFile, id: str, rater: str, images: Sequence[str], stars: int) -> None:
    """Gives the same stars to each image, in place of the rater's earlier ones. With 0 it only takes those back."""
    results = change.results
    paths = paths_of(results, images)
    if not stars:
        replace_answers(change, file, {question_key(rater, [image]) for image in images}, [])
        change.step.description = f"No stars for {name_images(set(images), paths)}"
        return
    if not paths:
        raise Rejected(_NO_SUCH_IMAGE)
    files = results.first_file_of_image[results.present_images(list(paths))]
    prompts = dict(
        zip(results.files["image_id"].take(files).to_pylist(), results.prompts.take(files).to_pylist(), strict=True)
    )
    lines = [
        new_line("stars", f"{id}-{number}", rater, [image], stars, paths=[path], prompt=prompts.get(image))
        for number, (image, path) in enumerate(paths.items())
    ]
    replace_answers(change, file, {line.question for line in lines}, lines)
    change.step.description = f"{stars} ★ for {name_images(paths, paths)}"


def set_flags(change: Change, flags: Mapping[str, str | None]) -> None:
    """Gives each image, by its id, the flag "pick" or "reject", or with None takes its flag away."""
    stored = change.document(PICKS_FILE)["images"]
    for image, flag in flags.items():
        if flag:
            stored[image] = flag
        else:
            stored.pop(image, None)
    change.step.description = describe_flags(flags, paths_of(change.results, list(flags)))


def take_back(change: Change, files: Iterable[AnswerFile], is_wanted: Callable[[Answer], bool]) -> int:
    """Removes from these files the answers for which `is_wanted` holds, and returns how many they were."""
    taken: list[tuple[AnswerFile, Line]] = []
    for file in files:
        lines = [line for line in change.folder.read(file).latest.values() if line.answer and is_wanted(line.answer)]
        if lines:
            replace_answers(change, file, {line.question for line in lines}, [])
            taken += [(file, line) for line in lines]
    what = counted(len(taken), "answer")
    if len(taken) == 1:
        file, line = taken[0]
        what = f"“{describe_answer(file.way, line)}”"
    change.step.description = f"Took back {what}"
    return len(taken)


def replace_answers(change: Change, file: AnswerFile, questions: Collection[str], new_lines: Sequence[Line]) -> None:
    """Removes every line about these questions from a file, and appends the new lines."""
    before = change.lines(file)
    kept = [line for line in before if line.question not in questions]
    if len(kept) < len(before):
        change.keep_order_of_aspects()
    if before and not kept and not new_lines:
        change.aspect_settings(file.aspect)  # so that the page still offers the aspect
    change.set_lines(file, [*kept, *new_lines])


def paths_of(results: PipelineResults, image_ids: Sequence[str]) -> dict[str, str]:
    """Returns a path for each of these images that the project has, or had at its last run, by the image's id.

    An answer can wait in the page while its image is deleted, or while the app starts again. Until the app has listed
    any image, an id stands in for its path.
    """
    raw_images = results.outputs.get("raw_images")
    if raw_images is None and not len(results.files):
        return {image_id: image_id for image_id in image_ids}
    images = results.present_images(image_ids)
    files = results.files.select(["image_id", "path"]).take(results.first_file_of_image[images])
    paths = dict(zip(files["image_id"].to_pylist(), files["path"].to_pylist(), strict=True))
    absent_ids = [image_id for image_id in image_ids if image_id not in paths]
    if absent_ids and raw_images is not None:
        last_seen = raw_images.table(columns=["image_id", "path"]).filter(pc.field("image_id").isin(absent_ids))
        paths |= dict(zip(last_seen["image_id"].to_pylist(), last_seen["path"].to_pylist(), strict=True))
    return paths
