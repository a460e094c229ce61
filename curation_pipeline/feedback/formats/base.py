"""How a file's columns become a kind's roles."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.feedback.cells import Cells, normalise_name
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import COMMON_ROLES, Kind
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.readers.header import is_named_by_position
from curation_pipeline.feedback.readers.tables import read_table

OCCASION = "answer_occasion"  # a role that formats may fill: the values of the two columns below


@dataclass(frozen=True)
class Layout:
    """One shape that a format's files come in. `columns` maps each needed role to the names it may have."""

    kind: str
    columns: Mapping[str, Sequence[str]]
    optional: Mapping[str, Sequence[str]] | None = None


class Format:
    """On its own, the plain format: columns named for their roles, or mapped by `columns`."""

    layouts: Sequence[Layout] = ()
    reads_images = False  # whether its records are the images' own, and not a file's

    def __init__(self, settings: FeedbackSettings, root: Path) -> None:
        self.settings = settings
        self.root = root
        if settings.kind:
            KINDS.require(settings.kind)
        known = self.layouts or [Layout(settings.kind or "", {r: [r] for r in roles}) for roles in self._kind().layouts]
        self.layouts = [layout for layout in known if settings.kind in (None, layout.kind)]
        if not self.layouts:
            raise ConfigError(f"feedback '{settings.source}' holds no '{settings.kind}' feedback. Remove its 'kind'.")
        roles = {role for layout in self.layouts for role in self._names(layout)}
        if settings.rater_columns and (settings.format or {"rater", self.kinds[0].answer_role} & set(settings.columns)):
            raise ConfigError(
                f"feedback '{settings.source}': 'rater_columns' names the raters and their answers. It goes with a "
                f"'kind', and without 'format', or 'rater' or '{self.kinds[0].answer_role}' in 'columns'."
            )
        for role in settings.columns:
            if role not in roles:
                raise ConfigError(
                    f"feedback '{settings.source}': unknown role '{role}' in columns. {did_you_mean(role, roles)}"
                )

    @property
    def kinds(self) -> list[Kind]:
        return [KINDS[layout.kind] for layout in self.layouts]

    @property
    def attachment_columns(self) -> set[str]:
        return {self.settings.columns.get(role, role) for kind in self.kinds for role in kind.attachment_roles}

    def read(self, location: str, name: str) -> Table:
        return read_table(location, name, expected_columns(self), self.settings.encoding)

    def prepare(self, table: Table) -> Table:
        """Looks at the whole table, before its rows are converted one by one."""
        return table

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Returns the kind's roles, given the layout's. Raises Rejected."""
        return cells.values

    def bind(self, table: Table) -> tuple[Kind, dict[str, str]]:
        """Returns the file's kind, and its column for each role."""
        for role, column in self.settings.columns.items():
            if _find(table, [column]) is None:
                raise self._missing(table, role, [column])
        named = set(self.settings.columns)
        nearest: tuple[list[str], Layout] | None = None
        for layout in sorted(self.layouts, key=lambda layout: -len(named & set(layout.columns))):
            found = {role: match for role, names in self._names(layout).items() if (match := _find(table, names))}
            found |= _by_position(table, layout, found)
            absent = [role for role in layout.columns if role not in found]
            if not absent:
                # A column that the user gave one role does not also take the role of its own name.
                taken = {found[role] for role in named & set(found)}
                return KINDS[layout.kind].for_source(self.settings), {
                    r: c for r, c in found.items() if r in named or r in layout.columns or c not in taken
                }
            if nearest is None or len(absent) < len(nearest[0]):
                nearest = absent, layout
        assert nearest is not None
        raise self._missing(table, nearest[0][0], nearest[1].columns[nearest[0][0]])

    def _kind(self) -> Kind:
        return KINDS[self.settings.kind or ""]

    def _names(self, layout: Layout) -> dict[str, Sequence[str]]:
        names = {**{role: [role] for role in COMMON_ROLES}, **(layout.optional or {}), **layout.columns}
        return {
            role: [self.settings.columns[role]] if role in self.settings.columns else n for role, n in names.items()
        }

    def _missing(self, table: Table, role: str, names: Sequence[str]) -> InputError:
        columns, advice = table.columns[:40], f"'columns: {{{role}: <your column>}}'"
        if role in ("rating", "class") and len(columns) > 2:
            advice += ", or if each rater has one, list them under 'rater_columns'"
        if table.image_columns is not None and table.rows:
            columns = [f"{column} ({str(table.rows[0].values.get(column, ''))[:40]})" for column in columns]
            cause = f"has no header that says which column is '{role}'"
        else:
            cause = f"has no column '{names[0]}'"
        return InputError(
            f"{table.name} {cause}. Its columns are: {', '.join(columns) or 'none'}. "
            f"Name the right one in the project file, as in {advice}."
        )


def expected_columns(format: Format) -> set[str]:
    """The column names that may appear in a format's files."""
    named = {name for layout in format.layouts for names in format._names(layout).values() for name in names}
    return named | {*format.settings.where, *format.settings.rater_columns}


def _by_position(table: Table, layout: Layout, found: Mapping[str, str]) -> dict[str, str]:
    """Without a header, the roles that are left take the columns that are left, if there are just as many."""
    if table.image_columns is None:
        return {}
    free = [column for column in table.columns if is_named_by_position(column) and column not in found.values()]
    absent, given = [role for role in layout.columns if role not in found], dict[str, str]()
    for of_images in (True, False):
        roles = [role for role in absent if role.startswith("image") == of_images]
        columns = [column for column in free if (column in table.image_columns) == of_images]
        given |= dict(zip(roles, columns, strict=True)) if len(roles) == len(columns) else {}
    return given


def _find(table: Table, names: Collection[str]) -> str | None:
    for name in names:
        exact = [column for column in table.columns if column == name]
        matches = exact or [column for column in table.columns if normalise_name(column) == normalise_name(name)]
        if len(matches) > 1:
            raise InputError(f"{table.name} has {len(matches)} columns named '{name}'. Rename all but one.")
        if matches:
            return matches[0]
    return None
