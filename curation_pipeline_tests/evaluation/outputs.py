"""The stored outputs of a finished project, for tests of what is said about them."""

from dataclasses import replace

from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.store.workdir import WorkFolder


def outputs_of(box, **metadata_by_asset):
    """Returns each asset's latest output. A keyword names an asset, and gives metadata to add to its output."""
    work = WorkFolder(box.project.config.work_path)
    outputs = {name: work.require(name) for name in ASSETS}
    for name, metadata in metadata_by_asset.items():
        outputs[name] = replace(outputs[name], metadata=outputs[name].metadata | metadata)
    return outputs
