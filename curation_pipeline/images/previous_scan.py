"""Looking up files in a source's previous scan, so that the records of unchanged ones can be taken over.

A *scan* reads and checks the files of one source of images, such as a folder, and records what it finds. A *stamp* is a
short text, such as a file's size and time, that changes whenever the file may have. A *transient* rejection has a cause
outside the file, such as a missing permission.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.images.locations import File
from curation_pipeline.images.scan_records import is_transient_rejection


class PreviousScan:
    """An index into the records of the last scan, by file. It holds arrays, since there may be millions of files.

    A file is known by its *file index*: its position among the distinct files of that scan, or -1 if it was not there.

    Attributes:
        records: The table of that scan's `ScanRecord`s. An image file has one, and a tar or the like has many.
    """

    def __init__(self, records: pa.Table) -> None:
        self.records = records
        self._file_names = records["file"].unique()
        file_count = len(self._file_names)
        file_of_row = pc.index_in(records["file"], self._file_names).to_numpy()
        # The rows of file i are `_rows_by_file[_starts[i] : _starts[i + 1]]`.
        self._rows_by_file = np.argsort(file_of_row, kind="stable")
        self._starts = np.searchsorted(file_of_row[self._rows_by_file], np.arange(file_count + 1))

        # A file with a transient rejection gets no stamp, so that it is read again.
        reasons = records["reason"].unique().to_pylist()
        transient_reasons = pa.array(filter(is_transient_rejection, reasons), pa.string())
        is_transient = pc.is_in(records["reason"], transient_reasons).to_numpy()
        must_be_read_again = np.bincount(file_of_row[is_transient], minlength=file_count) > 0
        first_rows = pa.array(self._rows_by_file[self._starts[:-1]], mask=must_be_read_again)
        self._stamps = records["stamp"].take(first_rows).combine_chunks()

    def file_indices(self, files: Sequence[File]) -> np.ndarray:
        """Returns int [n]: the file index of each file, by its name."""
        names = pa.array([file.name for file in files], pa.string())
        return pc.index_in(names, self._file_names).fill_null(-1).to_numpy()

    def are_unchanged(self, file_indices: np.ndarray, stamps: Iterable[str]) -> np.ndarray:
        """Returns bool [n]: whether each file was in the last scan with this stamp, and had no transient rejection."""
        previous_stamps = self._stamps.take(pa.array(file_indices, mask=file_indices < 0))
        is_same = pc.equal(previous_stamps, pa.array(stamps, pa.string()))
        return is_same.fill_null(False).to_numpy(zero_copy_only=False)

    def first_rows(self, file_indices: np.ndarray) -> np.ndarray:
        """Returns int [n]: the row of each file's first record in `records`. No file index may be -1."""
        return self._rows_by_file[self._starts[file_indices]]

    def records_of_file(self, file_index: int) -> pa.Table:
        """Returns all the records of one file. Nothing is copied if they lie together, as they usually do."""
        rows = self._rows_by_file[self._starts[file_index] : self._starts[file_index + 1]]
        are_contiguous = rows[-1] - rows[0] < len(rows)
        return self.records.slice(rows[0], len(rows)) if are_contiguous else self.records.take(rows)
