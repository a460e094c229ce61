"""Known feedback formats. A format is one class and one line here."""

from curation_pipeline.core.registry import Registry
from curation_pipeline.feedback.formats.base import Format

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
