"""The answers that `curation ui` writes. They name images by id, so moving or renaming a file loses none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.answers import ANSWERS_FORMAT
from curation_pipeline.core.store.records import refuse_newer_format
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.names.keys import image_reference
from curation_pipeline.feedback.readers.base import Table

# By kind: the roles that hold its images, and last the role of its answer.
ROLES_BY_KIND = {
    "rating": ("image", "rating"),
    "pair": ("image_a", "image_b", "winner"),
    "choice": ("images", "winner"),
    "class": ("image", "class"),
}


class CurationUi(Format):
    """The app's files of answers. A record has its images' ids in columns such as `image_a`, and their `paths`."""

    layouts = tuple(Layout(kind, {role: [role] for role in (*roles, "paths")}) for kind, roles in ROLES_BY_KIND.items())

    def prepare(self, table: Table) -> Table:
        """Refuses a file in which a later release has written a record."""
        versions = (row.values.get("format_version") for row in table.rows)
        newest = max((version for version in versions if isinstance(version, int)), default=1)
        refuse_newer_format(Path(table.name), newest, ANSWERS_FORMAT)
        return table

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Replaces each image's id with a reference to that image, which is shown under its saved path."""
        single_roles = [role for role in ("image", "image_a", "image_b") if role in cells.values]
        ids = [cells.text(role) for role in single_roles] if single_roles else cells.items("images")
        paths = cells.items("paths")
        if len(ids) != len(paths):
            raise Rejected(f"it has {len(ids)} images but {len(paths)} paths")
        images = [image_reference(str(image_id), path) for image_id, path in zip(ids, paths, strict=True)]
        if single_roles:
            return {**cells.values, **dict(zip(single_roles, images, strict=True))}
        return {**cells.values, "images": images}
