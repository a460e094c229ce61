"""Deleting files, or in a dry run only counting them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from curation_pipeline.core.store.atomic import TEMPORARY_NAME
from curation_pipeline.errors import StoreError


@dataclass
class Sweep:
    """One cleaning: it removes what it is given, and keeps account for the user.

    Attributes:
        dry_run: If set, files are counted as usual, but stay.
        freed_bytes: By category, such as "earlier outputs".
        notes: Sentences on what was spared or could not be done.
    """

    dry_run: bool
    freed_bytes: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def remove(self, category: str, files: Iterable[Path]) -> None:
        """Deletes those of the files that exist, and counts their sizes under the category."""
        for path in files:
            try:
                size = path.stat().st_size
                if not self.dry_run:
                    path.unlink()
            except FileNotFoundError:
                continue
            except PermissionError as error:  # as on Windows, for weights that a server has loaded
                raise StoreError(
                    f"Cannot delete {path}: {error.strerror}. If a program is using it, close that and clean again."
                ) from None
            self.freed_bytes[category] += size

    def remove_empty_folders(self, folder: Path) -> None:
        """Removes the empty folders within this one, and then this one if that leaves it empty."""
        if self.dry_run:
            return
        deepest_first = sorted(folder.rglob("*"), reverse=True)
        for path in [*deepest_first, folder]:
            with suppress(OSError):  # a file, or a folder that still holds one
                path.rmdir()

    def remove_unfinished_writes(self, folder: Path) -> None:
        """Removes the temporary files and folders that a killed run left anywhere within this folder."""
        for temporary in sorted(folder.rglob(".*.tmp")):
            if TEMPORARY_NAME.fullmatch(temporary.name):
                files = [path for path in [temporary, *temporary.rglob("*")] if path.is_file()]
                self.remove("unfinished writes", files)
                self.remove_empty_folders(temporary)
