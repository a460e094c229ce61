"""`curation gc`: removing what nothing refers to. It deletes only files that it can tell are its own."""

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.cli.gc.absent_images import find_absent_images
from curation_pipeline.cli.gc.cache import clean_cache
from curation_pipeline.cli.gc.records import require_sound_records, work_folders
from curation_pipeline.cli.gc.sweep import Sweep
from curation_pipeline.cli.gc.work_folder import clean_work_folder
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import WorkFolder


def collect_garbage(
    config: ProjectConfig, *, dry_run: bool = False, keep: int = 5, forget_missing: bool = False
) -> Sweep:
    """Cleans the project's work folder and its cache. `keep` earlier checkpoints stay for rolling back.

    `forget_missing` stops sparing the vectors of projects and subfolders that are not here.
    """
    run = Run(config)
    sweep = Sweep(dry_run)
    with run.work.lock(), run.cache.exclusively():
        require_sound_records(run)
        spared_ids = set[str]()
        spared_listings = set[str]()
        for workdir in () if forget_missing else work_folders(run.cache):
            absent = find_absent_images(WorkFolder(workdir))
            spared_ids |= absent.vector_ids
            spared_listings |= absent.listings
            sweep.notes += [
                f"Spared the vectors of {folder}, whose images are not here. See --forget-missing."
                for folder in sorted(absent.folders)
            ]
        lapsed = clean_work_folder(run, sweep, keep, spared_listings)
        clean_cache(run.cache, sweep, lapsed, pack_ids(spared_ids), forget_missing=forget_missing)
    return sweep
