"""Trying what `init` would propose with the code of a run, but on a listing of the images, which are not read."""

import tempfile
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.loading import PROJECT_FILE
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import CurationError
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.judgements import OK, REJECTED
from curation_pipeline.feedback.matching.table import match_to_images
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.feedback.names.lookup import ImageFinder, name_key
from curation_pipeline.feedback.parsing.files import FeedbackParser
from curation_pipeline.feedback.preflight import placeholder_images
from curation_pipeline.images.inventory import SCAN_SCHEMA
from curation_pipeline.starter.columns import Entry


class Trial:
    def __init__(self, images: Sequence[str], here: Path) -> None:
        self._images, self._here = list(images), here.absolute()

    def find(self, folder: Path, names: Collection[str]) -> set[str]:
        """Those that match one image, for a feedback file in `folder`."""
        if not (given := list(names)):
            return set()
        keys = pa.array(map(name_key, given), pa.string())
        rows = self._names.find(keys, pa.repeat(folder.absolute().as_posix(), len(given))).rows
        return {name for name, row in zip(given, rows, strict=True) if row >= 0}

    def objection(self, entry: Entry) -> str | None:
        """Why `check` would refuse the entry."""
        try:
            config = self._config([entry])
            inputs = Inputs(config)
            if any(format.attachment_columns for format in inputs.formats if not format.settings.format):
                return None  # masks are fitted to their images' sizes, which a listing does not have
            with tempfile.TemporaryDirectory() as scratch:
                memo = Memo(Path(scratch), "")
                files = FeedbackParser(inputs, self._listing[0], SCAN_SCHEMA.empty_table(), self._names, memo)
                table = match_to_images(list(files.parse(config.root)), self._names, config.split)[0]
        except CurationError as error:
            return str(error)
        rejected = table.filter(pc.field("status") == REJECTED)
        if len(rejected) > config.checks.max_rejected * len(table):
            return f"{len(rejected):,} of {len(table):,} records would be rejected. The first: {rejected['reason'][0]}."
        return None if pc.any(pc.equal(table["status"], OK)).as_py() else "no record in it holds a judgement."

    @cached_property
    def _listing(self) -> tuple[pa.Table, Inputs]:
        inputs = Inputs(self._config([]))
        return placeholder_images(inputs, open_containers=True), inputs

    @cached_property
    def _names(self) -> ImageFinder:
        return ImageFinder(self._listing[0], self._listing[1].sources)

    def _config(self, feedback: Sequence[Entry]) -> ProjectConfig:
        settings = {"images": self._images, "feedback": feedback}
        return ProjectConfig.parse(settings, "the proposal").located_at(self._here / PROJECT_FILE)
