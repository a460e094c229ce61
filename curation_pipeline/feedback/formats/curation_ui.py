"""The answers that `curation ui` writes. They name images by id, so moving or renaming a file loses none."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.answers import ANSWERS_FORMAT, name_key
from curation_pipeline.core.store.records import refuse_newer_format
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.base import OCCASION, Format, Layout
from curation_pipeline.feedback.names.keys import image_reference
from curation_pipeline.feedback.readers.base import Table, TableRow

# By kind: the roles that hold its images, and last the role of its answer.
ROLES_BY_KIND = {
    "rating": ("image", "rating"),
    "pair": ("image_a", "image_b", "winner"),
    "choice": ("images", "winner"),
    "class": ("image", "class"),
}


def question_key(rater: str | None, image_ids: Iterable[str]) -> str:
    """Returns a text that is equal for one rater's answers about the same images, in whatever order they were shown.

    Of such answers in one file, only the last counts, in the app and in the pipeline.
    """
    return " ".join([*sorted(image_ids), name_key(rater)])


class CurationUi(Format):
    """The app's files of answers. A record has its images' ids in columns such as `image_a`, and their `paths`."""

    layouts = tuple(
        Layout(kind, {role: [role] for role in (*roles, "paths")}, {OCCASION: [OCCASION]})
        for kind, roles in ROLES_BY_KIND.items()
    )

    def prepare(self, table: Table) -> Table:
        """Gives each record its file and position, under `OCCASION`. It refuses a file from a later release."""
        versions = (row.values.get("format_version") for row in table.rows)
        newest = max((version for version in versions if isinstance(version, int)), default=1)
        refuse_newer_format(Path(table.name), newest, ANSWERS_FORMAT)
        rows = [
            TableRow(row.values | {OCCASION: (table.name, f"{position:012}")}, row.where, row.problem)
            for position, row in enumerate(table.rows)
        ]
        return replace(table, columns=[*table.columns, OCCASION], rows=rows)

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Replaces each image's id with a reference to that image, and tells which records repeat a question."""
        single_roles = [role for role in ("image", "image_a", "image_b") if role in cells.values]
        ids = [cells.text(role) for role in single_roles] if single_roles else list(map(str, cells.items("images")))
        paths = cells.items("paths")
        if len(ids) != len(paths):
            raise Rejected(f"it has {len(ids)} images but {len(paths)} paths")
        images = [image_reference(image_id, path) for image_id, path in zip(ids, paths, strict=True)]
        file_name, position = cells.values[OCCASION]
        occasion = f"{file_name} {question_key(cells.optional_text('rater'), ids)}"
        image_cells = dict(zip(single_roles, images, strict=True)) if single_roles else {"images": images}
        return {**cells.values, **image_cells, OCCASION: (occasion, position)}
