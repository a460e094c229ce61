"""The answers that `curation ui` writes. They name images by content, so moving or renaming a file loses none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.answers import ANSWERS_FORMAT
from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.store.records import refuse_newer_format
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.images.scan_records import IMAGE_REFERENCE_KEY

# By kind: the roles that hold its images, and last the role of its answer.
ROLES_BY_KIND = {
    "rating": ("image", "rating"),
    "pair": ("image_a", "image_b", "winner"),
    "choice": ("images", "winner"),
    "class": ("image", "class"),
}


class CurationUi(Format):
    layouts = tuple(Layout(kind, {role: [role] for role in (*roles, "paths")}) for kind, roles in ROLES_BY_KIND.items())

    def prepare(self, table: Table) -> Table:
        versions = (row.values.get("format_version") for row in table.rows)
        refuse_newer_format(
            Path(table.name), max((v for v in versions if isinstance(v, int)), default=1), ANSWERS_FORMAT
        )
        return table

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        roles = [role for role in ("image", "image_a", "image_b") if role in cells.values]
        ids, paths = [cells.text(role) for role in roles] or cells.items("images"), cells.items("paths")
        if len(ids) != len(paths):
            raise Rejected(f"it has {len(ids)} images but {len(paths)} paths")
        images = [
            {IMAGE_REFERENCE_KEY: str(own), "name": path, "reason": None} for own, path in zip(ids, paths, strict=True)
        ]
        return {**cells.values, **(dict(zip(roles, images, strict=True)) if roles else {"images": images})}
