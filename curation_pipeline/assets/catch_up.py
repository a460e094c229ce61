"""Tells quickly whether stored results lack what the user has entered in the app: answers, review decisions or picks.

An *asset* is one step of the pipeline. Its stored output notes under `made_from` a hash of each thing that it read.
Unlike `staleness`, this lists no images and hashes no code, so a command can ask before every use of a result.
"""

from collections.abc import Mapping

from curation_pipeline.assets import files
from curation_pipeline.assets.engine.declaration import Asset
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.versions import REPLACED_SETTINGS_LABEL, input_versions, stamps_version
from curation_pipeline.assets.graph import ASSETS, assets_read_by
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import CurationError

_WRITTEN_BY_THE_APP = (files.FEEDBACK, files.DECISIONS, files.TAKEN_BACK, files.PICKS, files.WORDS)
_FIRST_TO_READ_ANSWERS = "judgements"


def assets_behind_the_app(config: ProjectConfig, target: str) -> list[str]:
    """Returns the assets on the way to `target` that have not taken in all that was entered in the app, in run order.

    That covers a run that was stopped halfway, as when the app is closed. It is empty for a project in which the app
    has stored nothing, and where that cannot be told, as when a label file is out of reach.
    """
    if not config.answers_path.is_dir():
        return []
    run = Run(config)
    needed = assets_read_by(target)
    outputs = {name: run.work.latest(name) for name in needed}
    reads_answers: list[str] = []
    behind: list[str] = []
    for name in needed:
        asset = ASSETS[name]
        if name != _FIRST_TO_READ_ANSWERS and asset.inputs.keys().isdisjoint(reads_answers):
            continue
        has_input_behind = not asset.inputs.keys().isdisjoint(behind)
        try:
            if has_input_behind or _is_behind(asset, run, outputs, reads_answers):
                behind.append(name)
        except CurationError:
            return []
        reads_answers.append(name)
    return behind


def _is_behind(asset: Asset, run: Run, outputs: Mapping[str, Output | None], reads_answers: list[str]) -> bool:
    """Whether the asset has no output, or one from before a change to the app's files or to an input that reads them.

    `outputs` has the latest output of the asset and of its inputs, and `reads_answers` names the earlier assets that
    depend on the app's files.
    """
    output = outputs[asset.name]
    if output is None:
        return True
    for watched in asset.files:
        if watched in _WRITTEN_BY_THE_APP:
            recorded = output.made_from.get(watched.label, stamps_version([]))
            if stamps_version(watched.stamps(run)) != recorded:
                return True
    if REPLACED_SETTINGS_LABEL in output.made_from:  # other settings may have had it read other parts of its inputs
        return False
    versions = input_versions(asset, run.config, outputs)
    return any(output.made_from.get(name) != versions[name] for name in versions if name in reads_answers)
