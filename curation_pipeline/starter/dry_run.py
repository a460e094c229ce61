"""Trying what `curation init` would propose, with the code of a real run but without reading any image."""

import tempfile
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.loading import PROJECT_FILE
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.errors import CurationError
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.judgements import OK, REJECTED
from curation_pipeline.feedback.matching.table import match_to_images
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.feedback.names.keys import name_key
from curation_pipeline.feedback.names.lookup import ImageFinder
from curation_pipeline.feedback.parsing.files import FeedbackParser
from curation_pipeline.feedback.preflight import placeholder_images
from curation_pipeline.images.inventory import SCAN_SCHEMA
from curation_pipeline.starter.entries import Entry


class DryRun:
    """Reads feedback files as a run would, against a list of the image files' names."""

    def __init__(self, image_paths: Sequence[str], project_folder: Path) -> None:
        """`image_paths` is what will stand under `images` in the project file, which will lie in `project_folder`."""
        self._image_paths = list(image_paths)
        self._project_folder = project_folder.absolute()

    def find_image_names(self, feedback_folder: Path, texts: Collection[str]) -> set[str]:
        """Returns those of the texts that name exactly one image, if they stand in a feedback file in this folder."""
        candidates = list(texts)
        if not candidates:
            return set()
        keys = pa.array(map(name_key, candidates), pa.string())
        folders = pa.repeat(feedback_folder.absolute().as_posix(), len(candidates))
        image_rows = self._finder.find(keys, folders).rows
        return {text for text, row in zip(candidates, image_rows, strict=True) if row >= 0}

    def why_unusable(self, entry: Entry) -> str | None:
        """Returns why `curation check` would refuse a feedback entry or find nothing in it; None if it is usable.

        An entry is one item under `feedback` in the project file. Of an entry for masks, only the settings are checked.
        """
        try:
            config = self._config([entry])
            inputs = Inputs(config)
            reads_masks = any(format.attachment_columns for format in inputs.formats if not format.settings.format)
            if reads_masks:
                return None  # masks are fitted to their images' sizes, which a list of names does not have
            judgements = self._read_judgements(config, inputs)
        except CurationError as error:
            return str(error)
        rejected = judgements.filter(pc.field("status") == REJECTED)
        if len(rejected) > config.checks.max_rejected * len(judgements):
            first_reason = rejected["reason"][0]
            return f"{len(rejected):,} of {len(judgements):,} records would be rejected. The first: {first_reason}."
        if not pc.any(pc.equal(judgements["status"], OK)).as_py():
            return "no record in it holds a judgement."
        return None

    def _read_judgements(self, config: ProjectConfig, inputs: Inputs) -> pa.Table:
        """Returns the table `judgements` that the project's feedback would give. Nothing is stored."""
        with tempfile.TemporaryDirectory() as scratch:
            memo = Memo(Path(scratch), "")
            parser = FeedbackParser(inputs, self._images, SCAN_SCHEMA.empty_table(), self._finder, memo)
            return match_to_images(list(parser.parse(config.root)), self._finder, config.split)[0]

    @cached_property
    def _image_inputs(self) -> Inputs:
        return Inputs(self._config([]))

    @cached_property
    def _images(self) -> pa.Table:
        """A stand-in for `raw_images`, the table of the project's images, made from their names alone."""
        return placeholder_images(self._image_inputs, open_containers=True)

    @cached_property
    def _finder(self) -> ImageFinder:
        return ImageFinder(self._images, self._image_inputs.sources)

    def _config(self, feedback: Sequence[Entry]) -> ProjectConfig:
        """Returns the settings of a project that has these images and this feedback. No file is written."""
        settings = {"images": self._image_paths, "feedback": feedback}
        return ProjectConfig.parse(settings, "the proposal").located_at(self._project_folder / PROJECT_FILE)
