"""`curation gc`: removing what nothing refers to. It deletes only files that it can tell are its own."""

from curation_pipeline.cleaning.cache import clean_cache
from curation_pipeline.cleaning.sweep import Sweep
from curation_pipeline.cleaning.work_folder import clean_work_folder
from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.engine.run import Run


def collect_garbage(
    config: ProjectConfig, *, dry_run: bool = False, keep: int = 5, forget_missing: bool = False
) -> Sweep:
    """`keep` earlier checkpoints stay for rolling back. `forget_missing` stops sparing projects that are gone."""
    run, sweep = Run(config), Sweep(dry_run)
    with run.work.lock(), run.cache.exclusively():
        unused = clean_work_folder(run, sweep, keep)
        clean_cache(run.cache, sweep, unused, forget_missing=forget_missing)
    return sweep
