"""Guessing what kind of feedback a table holds, and in which columns."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.cells import Cells, normalise_name
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.readers.header import is_image_name
from curation_pipeline.feedback.splits.names import split_from_cell
from curation_pipeline.feedback.texts import as_text
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.images.locations import stem
from curation_pipeline.starter.ratings import find_ratings, is_rank, listed, scores_of
from curation_pipeline.starter.sample import Sample, known
from curation_pipeline.starter.vocabulary import (
    IMAGES,
    REFERENCE,
    counts_votes,
    has_word,
    names_no_rating,
    names_rating,
    plain_name,
    side_of,
    words,
)

Entry = dict[str, Any]
FindNames = Callable[[Collection[str]], Collection[str]]  # returns those of the names that match an image
_MOST_CLASSES, _MOST_WORDS_OF_A_SCALE = 1000, 11
_IMAGE_IN_A_TITLE = re.compile(r"\.(jpe?g|png|webp|bmp|tiff?)\b", re.IGNORECASE)
_FORMATS = {
    "pickapic": {"jpg_0", "jpg_1", "label_0"},
    "hpd_v3": {"path1", "path2"},
    "imagereward": {"generations", "ranking"},
    "label_studio": {"data", "annotations"},
}


def image_key(name: str) -> str:
    """What is left of a name, whichever way a feedback file may write it."""
    base = posixpath.basename(as_text(name).replace("\\", "/")).casefold()
    return stem(base).lstrip("0")


class Guess:
    """`notes` says what `entries` was unsure of, and what it passed over."""

    def __init__(self, table: Table, images: Collection[str] | FindNames, rating_columns: Collection[str] = ()) -> None:
        """`images` finds the names that match an image, or holds the `image_key` of every image file.

        `rating_columns` are those that other files hold ratings in.
        """
        self._rating_columns = rating_columns
        self.notes: list[str] = []
        self._sample = sample = Sample(table)
        names = {name for column in sample.cells for cell in sample.filled(column) for name in _names_in(cell)}
        self._found = images(names) if callable(images) else {name for name in names if image_key(name) in images}

    def entries(self) -> Iterator[Entry]:
        sample, self.notes = self._sample, []
        if format := self._format():
            yield {"format": format}
            return
        if groups := sample.mostly(lambda cell: all(map(self._is_image, Cells({"": cell}).items("")))):
            ranked = sample.named("ranks") in sample.mostly(lambda cell: Cells({"": cell}).numbers(""))
            kind, role = ("ranking", "ranks") if ranked else ("choice", "winner")
            if answer := sample.named(role):
                yield self._entry(kind, {"images": groups[0], role: answer})
            return
        images = self._image_columns()
        masks = [column for column in images if re.search("mask|segment", normalise_name(column))]
        images = [column for column in images if column not in masks]
        own = [column for column in images if not has_word(column, REFERENCE)] or images
        if not own:
            self.notes += self._why_no_images()
        elif len(own) > 1 and (pair := self._pair(own)):
            yield pair
        elif len(own) > 1 and (None not in map(side_of, own[:2]) or not sample.has_header):
            self.notes.append(
                f"{listed(own[:2])} look like a pair, but which won? Name a 'winner' column of a, b or tie, a 'p_a' "
                "column that is 1 where the first won, or 'votes_a' and 'votes_b', in an entry of the kind 'pair'."
            )
        else:
            image = max(own, key=self._likelihood)
            if rest := [column for column in own if column != image]:
                self.notes.append(f"{image!r} is taken for the judged image, though {listed(rest)} may name one too.")
            yield from self._on_one_image(image, masks, images)

    def prompts(self) -> list[str]:
        """A sample of them."""
        return [cell for cell in self._sample.filled(self._sample.named("prompt")) if isinstance(cell, str)]

    def _image_columns(self) -> list[str]:
        columns = self._sample.mostly(self._is_image)
        # The numbers 1, 2 and 3 may match 1.png by chance.
        if named := [column for column in columns if column not in self._sample.numbers]:
            return named
        if not self._sample.has_header:
            return sorted(columns, key=self._likelihood, reverse=True)[:1]
        columns = [column for column in columns if column != self._sample.named("rater")]
        return [column for column in columns if has_word(column, IMAGES)] or [
            column for column in columns if re.search("^im|img|image|file|name|id", normalise_name(column))
        ]

    def _likelihood(self, column: str) -> tuple[int, bool]:
        """That this is the judged image. A reference is shared by many rows."""
        return len(self._sample.distinct(column)), has_word(column, {"image", "img"})

    def _why_no_images(self) -> list[str]:
        for column in self._sample.mostly(is_image_name):
            lost = next(cell for cell in self._sample.filled(column) if not self._is_image(cell))
            return [f"Half or more of the names in {column!r}, such as {lost[:100]!r}, match no image or several."]
        if len(named := [column for column in self._sample.cells if _IMAGE_IN_A_TITLE.search(column)]) > 1:
            return [f"Its columns, such as {named[0][:100]!r}, seem to be images. Save it with a row for each rating."]
        return []

    def _pair(self, images: Sequence[str]) -> Entry | None:
        sample = self._sample
        winner, loser = sample.named("winner"), sample.named("loser")
        if winner in images and loser in images:
            return self._entry("pair", {"image_a": winner, "image_b": loser, "winner": winner})
        shown = _by_side([column for column in images if column != winner or len(images) == 2][:2])
        rest = [column for column in sample.cells if column not in images]
        counts = [column for column in rest if _are_counts(sample.numbers.get(column, ()))]
        if sample.has_header:
            counts = [column for column in counts if counts_votes(column, surely=bool(winner))]
        else:
            winner = next((column for column in (*images[2:], *rest) if column not in sample.numbers), None)
        if len(counts) == 2:
            answer = dict(zip(("votes_a", "votes_b"), _by_side(counts), strict=True))
            self.notes += [] if sample.has_header else [f"{listed(counts)} are taken for the two images' votes."]
        elif share := sample.named("p_a"):
            answer = {"p_a": share}
        elif not winner and (share := next((column for column in rest if self._is_share_of_first(column)), None)):
            answer = {"p_a": share}
            self.notes.append(f"{share!r} is taken for the share of votes that {shown[0]!r} won.")
        elif winner and winner not in sample.numbers and winner not in shown:
            answer = {"winner": winner}
        else:
            return None
        return self._entry("pair", {"image_a": shown[0], "image_b": shown[1], **answer})

    def _is_share_of_first(self, column: str) -> bool:
        shares = known(self._sample.numbers.get(column, ()))
        is_named = has_word(column, {"preference", "probability", "prob"}) and has_word(column, {"a", "left"})
        return is_named and bool(shares) and min(shares) >= 0 and max(shares) <= 1

    def _on_one_image(self, image: str, masks: Sequence[str], images: Sequence[str]) -> Iterator[Entry]:
        sample, own = self._sample, {"image": image}
        others = [column for column in dict.fromkeys([*images, *sample.mostly(is_image_name)]) if column != image]
        if reference := self._reference(image, others):
            own["group"] = reference
            self.notes.append(f"Images with the same {reference!r} are kept in one split.")
        for mask in masks:
            yield self._entry("mask", own | {"mask": mask})
        if (rank := sample.named("rank")) and (group := sample.named("group") or sample.named("prompt")):
            yield self._entry("ranking", {"image": image, "group": group, "rank": rank})
            return
        if label := self._class_column({image, *others, *self._common_roles().values()}):
            yield self._entry("class", own | {"class": label})
        taken = {*images, *own.values(), *self._common_roles().values(), label or "", sample.named("group") or ""}
        subjects = {word for column in others if column not in masks for word in words(column) if not word.isdigit()}
        in_words = [c for c in sample.cells if names_rating(c) and not (c in taken or c in sample.numbers)]
        in_words = [column for column in in_words if sample.filled(column) and not names_no_rating(column)]
        guess = not (label or masks or in_words)
        ratings = find_ratings(sample, taken, subjects - {*words(image), "column"}, self._rating_columns, guess=guess)
        self.notes += ratings.notes
        if in_words and not (ratings.raters or ratings.aspects or label):
            yield from self._rating_in_words(own, in_words[0])
        for question, raters in ratings.raters.items():
            named = {"aspect": question or "reward"} if len(ratings.raters) > 1 else {}
            yield self._entry("rating", own) | {"rater_columns": list(raters)} | named
        aspects = [re.sub(r"^(mos|mean|avg)_|_(mos|score|rating)$", "", plain_name(own)) for own in ratings.aspects]
        for column, aspect in zip(ratings.aspects, aspects, strict=True):
            name = aspect if aspects.count(aspect) == 1 else plain_name(column)
            entry = self._entry("rating", own | {"rating": column}) | ({"aspect": name} if len(aspects) > 1 else {})
            yield entry | ({"lower_is_better": True} if is_rank(column) else {})

    def _rating_in_words(self, own: Mapping[str, str], column: str) -> Iterator[Entry]:
        labels = self._sample.distinct(column)
        if not 1 < len(labels) <= _MOST_WORDS_OF_A_SCALE or any(label.startswith("[") for label in labels):
            self.notes.append(f"No rating is taken from {column!r}: it does not hold one number a row.")
            return
        entry = self._entry("class", {**own, "class": column})
        if scores := scores_of(labels):
            self.notes.append(f"The words in {column!r} are read as the numbers under 'scores', higher for better.")
        else:
            self.notes.append(f"The words in {column!r} are taken for classes. To rank by them, give 'scores'.")
        yield entry | ({"scores": scores} if scores else {})

    def _reference(self, image: str, others: Sequence[str]) -> str | None:
        """The column that says of which picture each image is a version."""
        sample = self._sample
        named = [column for column in sample.cells if has_word(column, REFERENCE) and column != image]
        sound = (c for c in named if c in others or set(words(c)) <= {*REFERENCE, "id", "name", "image", "img"})
        shared = (column for column in sound if 1 < len(sample.distinct(column)) < len(sample.distinct(image)))
        return None if "group" in map(normalise_name, sample.cells) else next(shared, None)

    def _class_column(self, taken: Collection[str]) -> str | None:
        sample = self._sample
        label = sample.named("class")
        if not sample.has_header and len(rest := [column for column in sample.cells if column not in taken]) == 1:
            if rest[0] in sample.wholly(_is_list):
                self.notes.append("Each image has a list of labels. Save it with a row for each label.")
                return None
            repeats = len(sample.distinct(rest[0])) < sample.size
            label = label or (rest[0] if rest[0] not in sample.numbers and repeats else None)
        values = sample.distinct(label)
        whole = not any(re.fullmatch(r"-?\d+[.,]\d+", value) for value in values)
        return label if 1 < len(values) <= _MOST_CLASSES and whole else None

    def _format(self) -> str | None:
        columns, lists = (set(map(normalise_name, own)) for own in (self._sample.cells, self._sample.mostly(_is_list)))
        if "human_preference" in columns:
            return "hpd_v2" if "human_preference" in lists else "hpd_v1"
        if lists & {"image_path", "file_path"} and lists & {"rank", "annotation"}:
            return "hpd_v2"
        return next((name for name, needed in _FORMATS.items() if needed <= columns), None)

    def _common_roles(self) -> dict[str, str]:
        splits = self._sample.wholly(lambda cell: split_from_cell(as_text(cell)))
        split = max(splits, key=lambda column: normalise_name(column) == "split", default=None)
        found = {"prompt": self._sample.named("prompt"), "rater": self._sample.named("rater"), "split": split}
        return {role: column for role, column in found.items() if column}

    def _entry(self, kind: str, columns: Mapping[str, Any]) -> Entry:
        roles = {**columns, **self._common_roles()}
        differing = {role: column for role, column in roles.items() if role != normalise_name(column)}
        return {"kind": kind} | ({"columns": differing} if differing else {})

    def _is_image(self, cell: Any) -> bool:
        return isinstance(cell, Blob) or (isinstance(cell, str | int | float) and as_text(cell) in self._found)


def _names_in(cell: Any) -> list[str]:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(Rejected):
            cell = Cells({"": cell}).items("")
    return [as_text(own) for own in (cell if _is_list(cell) else [cell]) if isinstance(own, str | int | float)]


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list)


def _by_side(columns: Sequence[str]) -> list[str]:
    """The order of a file's columns counts only where their names say nothing."""
    return list(columns) if None in map(side_of, columns) else sorted(columns, key=lambda own: side_of(own) or 0)


def _are_counts(numbers: Sequence[float | None]) -> bool:
    return bool(numbers) and all(number >= 0 and (2 * number).is_integer() for number in known(numbers))  # ties halve
