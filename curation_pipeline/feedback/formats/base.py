"""`Format`, which says how a feedback file's columns become the values that a kind of feedback needs.

A *kind* is a type of answer, such as "rating" or "pair". A *role* is a value that a kind reads from each record: a
rating needs `image` and `rating`. Every kind may also have `prompt`, `group`, `split`, `rater` and `weight`.

An *entry* is one item of `feedback` in the project file. Its `columns` maps roles to the user's own column names.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.feedback.cells import Cells, normalise_name
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import COMMON_ROLES, Kind
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.readers.header import is_named_by_position
from curation_pipeline.feedback.readers.tables import read_table

# A role for formats in which one answer may be saved several times. Its value is two texts: one that is equal for the
# repeats of an answer, and one by which the latest of them sorts last.
OCCASION = "answer_occasion"
_MAX_COLUMNS_SHOWN = 40


@dataclass(frozen=True)
class Layout:
    """One shape that a format's files come in.

    Attributes:
        kind: The kind of feedback that such a file holds, such as "rating".
        columns: For each role that the file must have, the names that its column may go by, the preferred first.
        optional: The same for roles that it may lack.
    """

    kind: str
    columns: Mapping[str, Sequence[str]]
    optional: Mapping[str, Sequence[str]] | None = None


class Format:
    """Reads the files of one entry of `feedback`. For each file it is asked to `read`, `prepare`, `bind` and `convert`.

    A subclass usually sets `layouts` and overrides `convert`. The class itself is the plain format, which an entry with
    only a `kind` gets: its columns are named for their roles, or mapped by the entry's `columns`.

    Attributes:
        layouts: The shapes that its files come in. A file has the first whose columns are all there.
        reads_images: Whether there is no file, and each image of the project is a record instead.
        settings: The entry of `feedback`.
        root: The project's folder.
    """

    layouts: Sequence[Layout] = ()
    reads_images = False

    def __init__(self, settings: FeedbackSettings, root: Path) -> None:
        """Keeps the layouts that have the entry's kind. Raises ConfigError if the entry does not suit the format."""
        self.settings = settings
        self.root = root
        if settings.kind:
            KINDS.require(settings.kind)
        all_layouts = self.layouts or _plain_layouts(settings.kind or "")
        self.layouts = [layout for layout in all_layouts if settings.kind in (None, layout.kind)]
        if not self.layouts:
            raise ConfigError(f"feedback '{settings.source}' holds no '{settings.kind}' feedback. Remove its 'kind'.")
        _check_rater_columns(self)
        _check_roles(self)

    @property
    def kinds(self) -> list[Kind]:
        """The kind of each layout."""
        return [KINDS[layout.kind] for layout in self.layouts]

    @property
    def attachment_columns(self) -> set[str]:
        """The columns that hold a label that is a file, such as a mask. Images in them are not the project's images."""
        return {self.settings.columns.get(role, role) for kind in self.kinds for role in kind.attachment_roles}

    def read(self, location: str, name: str) -> Table:
        """Returns the records of a file. By default that may be CSV, JSON, JSON Lines, Parquet or xlsx.

        `location` is the file's full path or URL, and `name` is what messages call it. Raises InputError if the file
        as a whole cannot be read.
        """
        return read_table(location, name, expected_columns(self), self.settings.encoding)

    def prepare(self, table: Table) -> Table:
        """Checks or changes the whole table, before its rows are converted one by one. By default it does nothing."""
        return table

    def bind(self, table: Table) -> tuple[Kind, dict[str, str]]:
        """Chooses the table's layout. Returns its kind, and the table's column for each role.

        Raises:
            InputError: No layout fits. The message names a column that the nearest one lacks.
        """
        for role, column in self.settings.columns.items():
            if _find_column(table, [column]) is None:
                raise _missing_column(table, role, column)
        mapped_roles = set(self.settings.columns)
        # The layouts that use most of the roles which the user has mapped are tried first.
        layouts = sorted(self.layouts, key=lambda layout: -len(mapped_roles & set(layout.columns)))
        misses = []
        for layout in layouts:
            columns = _columns_by_role(table, layout, self.settings)
            absent_roles = [role for role in layout.columns if role not in columns]
            if not absent_roles:
                return KINDS[layout.kind].for_source(self.settings), _without_reuse(columns, layout, mapped_roles)
            misses.append((absent_roles, layout))
        absent_roles, nearest = min(misses, key=lambda miss: len(miss[0]))
        raise _missing_column(table, absent_roles[0], nearest.columns[absent_roles[0]][0])

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Takes one record's cells by the layout's roles, and returns them by the kind's. By default they are the same.

        Raises:
            Rejected: The record is faulty.
            Unlabelled: It is in order, but holds no judgement.
        """
        return cells.values


def expected_columns(format: Format) -> set[str]:
    """Returns every column name that a format's layouts or its entry mention. A header is recognised by these."""
    expected = {*format.settings.where, *format.settings.rater_columns}
    for layout in format.layouts:
        for names in _column_names(layout, format.settings).values():
            expected.update(names)
    return expected


def _plain_layouts(kind: str) -> list[Layout]:
    """Returns the layouts of a kind in which every column is named for its role."""
    return [Layout(kind, {role: [role] for role in roles}) for roles in KINDS[kind].layouts]


def _column_names(layout: Layout, settings: FeedbackSettings) -> dict[str, Sequence[str]]:
    """Returns the names that the column of each role may have. The entry's `columns` overrule the layout."""
    names = {**{role: [role] for role in COMMON_ROLES}, **(layout.optional or {}), **layout.columns}
    return names | {role: [column] for role, column in settings.columns.items() if role in names}


def _check_rater_columns(format: Format) -> None:
    """Raises ConfigError if `rater_columns` stands beside another setting that says where the answers are."""
    settings = format.settings
    if not settings.rater_columns:
        return
    answer_role = format.kinds[0].answer_role
    if settings.format or "rater" in settings.columns or answer_role in settings.columns:
        raise ConfigError(
            f"feedback '{settings.source}': 'rater_columns' names the raters and their answers. It goes with a "
            f"'kind', and without 'format', or 'rater' or '{answer_role}' in 'columns'."
        )


def _check_roles(format: Format) -> None:
    """Raises ConfigError if the entry's `columns` maps a role that no layout has."""
    settings = format.settings
    roles = {role for layout in format.layouts for role in _column_names(layout, settings)}
    for role in settings.columns:
        if role not in roles:
            raise ConfigError(
                f"feedback '{settings.source}': unknown role '{role}' in columns. {did_you_mean(role, roles)}"
            )


def _columns_by_role(table: Table, layout: Layout, settings: FeedbackSettings) -> dict[str, str]:
    """Returns the table's column for each of the layout's roles that has one."""
    columns = {}
    for role, names in _column_names(layout, settings).items():
        if column := _find_column(table, names):
            columns[role] = column
    has_header = table.image_columns is None
    return columns if has_header else columns | _columns_by_position(table, layout, columns)


def _columns_by_position(table: Table, layout: Layout, assigned: Mapping[str, str]) -> dict[str, str]:
    """For a file without a header, pairs the roles not yet `assigned` with the free columns, if there are as many.

    Roles for images take the columns that seem to name images, and the other roles take the others.
    """
    free_columns = [name for name in table.columns if is_named_by_position(name) and name not in assigned.values()]
    free_roles = [role for role in layout.columns if role not in assigned]
    image_columns = table.image_columns or ()
    by_position: dict[str, str] = {}
    for for_images in (True, False):
        roles = [role for role in free_roles if role.startswith("image") == for_images]
        columns = [column for column in free_columns if (column in image_columns) == for_images]
        if len(roles) == len(columns):
            by_position.update(zip(roles, columns, strict=True))
    return by_position


def _without_reuse(columns: Mapping[str, str], layout: Layout, mapped_roles: set[str]) -> dict[str, str]:
    """Leaves out each optional role whose column the user has mapped to another, as in `columns: {class: group}`."""
    mapped_columns = {column for role, column in columns.items() if role in mapped_roles}
    return {
        role: column
        for role, column in columns.items()
        if role in mapped_roles or role in layout.columns or column not in mapped_columns
    }


def _find_column(table: Table, names: Collection[str]) -> str | None:
    """Returns the column with the first of these names that the table has, spelled exactly so or in another case.

    Returns None if it has none, and raises InputError if several columns fit one name.
    """
    for name in names:
        exact = [column for column in table.columns if column == name]
        matches = exact or [column for column in table.columns if normalise_name(column) == normalise_name(name)]
        if len(matches) > 1:
            raise InputError(f"{table.name} has {len(matches)} columns named '{name}'. Rename all but one.")
        if matches:
            return matches[0]
    return None


def _missing_column(table: Table, role: str, expected_name: str) -> InputError:
    """Returns the error for a role that has no column. It lists the columns that there are."""
    columns = table.columns[:_MAX_COLUMNS_SHOWN]
    advice = f"'columns: {{{role}: <your column>}}'"
    if role in ("rating", "class") and len(columns) > 2:
        advice += ", or if each rater has one, list them under 'rater_columns'"
    if table.image_columns is not None and table.rows:
        first_record = table.rows[0].values
        columns = [f"{column} ({str(first_record.get(column, ''))[:40]})" for column in columns]
        cause = f"has no header that says which column is '{role}'"
    else:
        cause = f"has no column '{expected_name}'"
    return InputError(
        f"{table.name} {cause}. Its columns are: {', '.join(columns) or 'none'}. "
        f"Name the right one in the project file, as in {advice}."
    )
