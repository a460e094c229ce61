"""The steps of `curation gc`, in their order."""

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.cli.gc.absent_images import find_absent_images
from curation_pipeline.cli.gc.cache import clean_cache
from curation_pipeline.cli.gc.records import require_sound_records, work_folders_using
from curation_pipeline.cli.gc.sweep import Sweep
from curation_pipeline.cli.gc.work_folder import clean_work_folder, obsolete_use_records
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import WorkFolder


def collect_garbage(
    config: ProjectConfig, *, dry_run: bool = False, keep: int = 5, forget_missing: bool = False
) -> Sweep:
    """Cleans a project's work folder and its cache of vectors. It waits until no run is using either.

    It raises StoreError, and deletes nothing, if a record of what is in use is damaged or missing.

    Args:
        config: The project.
        dry_run: Count what would be removed, and remove nothing.
        keep: How many earlier checkpoints stay for rolling back.
        forget_missing: Also remove the vectors of projects and of subfolders of images that cannot be found.

    Returns:
        The bytes that were freed, and notes for the user.
    """
    run = Run(config)
    sweep = Sweep(dry_run)
    with run.work.lock(), run.cache.exclusively():
        require_sound_records(run)
        spared_vector_ids: set[str] = set()
        spared_versions: set[str] = set()
        if not forget_missing:
            for work_folder in work_folders_using(run.cache):
                absent = find_absent_images(WorkFolder(work_folder))
                spared_vector_ids |= absent.vector_ids
                spared_versions |= absent.raw_images_versions
                for folder in sorted(absent.folders):
                    sweep.notes.append(
                        f"Spared the vectors of {folder}, whose images are not here. See --forget-missing."
                    )
        clean_work_folder(run, sweep, keep, spared_versions)
        obsolete_records = obsolete_use_records(run)
        clean_cache(run.cache, sweep, obsolete_records, pack_ids(spared_vector_ids), forget_missing=forget_missing)
    return sweep
