"""Feedback formats: each says how the files of one data set or tool become judgements.

A format is a subclass of `Format`, registered by name in `FORMATS`. All that a new one needs can be imported from
here, and docs/adding-a-format.md has a worked example.

    base                                `Format` and `Layout`
    parts                               formats whose files answer several questions at once
    ava, hpd, imagereward, pickapic     public data sets
    label_studio/, curation_ui          labelling tools
    folders, from_images                feedback that is read from the images' own folders and captions
"""

from curation_pipeline.core.registry import Registry
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.feedback.readers.tables import read_bytes

__all__ = [
    "FORMATS",
    "Cells",
    "Format",
    "InputError",
    "Layout",
    "Rejected",
    "Table",
    "TableRow",
    "Unlabelled",
    "read_bytes",
]

FORMATS: Registry[type[Format]] = Registry(
    "format",
    {
        "hpd_v1": f"{__name__}.hpd:HpdV1",
        "hpd_v2": f"{__name__}.hpd:HpdV2",
        "hpd_v3": f"{__name__}.hpd:HpdV3",
        "imagereward": f"{__name__}.imagereward:ImageReward",
        "pickapic": f"{__name__}.pickapic:PickAPic",
        "ava": f"{__name__}.ava:Ava",
        "label_studio": f"{__name__}.label_studio.format:LabelStudio",
        "quality_tags": f"{__name__}.from_images:QualityTags",
        "folders": f"{__name__}.folders:Folders",
        "curation_ui": f"{__name__}.curation_ui:CurationUi",
    },
)
