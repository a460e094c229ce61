"""Deleting files, or only counting them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from curation_pipeline.core.store.atomic import TEMPORARY_NAME


@dataclass
class Sweep:
    """`freed` holds bytes, by what they were."""

    dry_run: bool
    freed: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def remove(self, what: str, files: Iterable[Path]) -> None:
        for path in files:
            with suppress(FileNotFoundError):
                self.freed[what] += path.stat().st_size
                if not self.dry_run:
                    path.unlink()

    def prune(self, folder: Path) -> None:
        """Removes the folder as far as it is empty."""
        for path in () if self.dry_run else [*sorted(folder.rglob("*"), reverse=True), folder]:
            with suppress(OSError):
                path.rmdir()

    def remove_unfinished(self, folder: Path) -> None:
        """What a killed run was writing."""
        for path in sorted(folder.rglob(".*.tmp")):
            if TEMPORARY_NAME.fullmatch(path.name):
                self.remove("unfinished writes", [own for own in [path, *path.rglob("*")] if own.is_file()])
                self.prune(path)
