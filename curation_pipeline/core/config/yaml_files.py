"""Reading the user's YAML files, within limits on size and depth, so that even a hostile file is answered quickly."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.composer import Composer

from curation_pipeline.core.text import decode_text
from curation_pipeline.errors import ConfigError, first_line

MAX_YAML_BYTES = 4 << 20
MAX_YAML_VALUES = 100_000
MAX_YAML_DEPTH = 50
_MAX_NUMBER_LENGTH = 100  # a longer run of digits is read as text, since converting it is slow
_TEXT_TAG = "tag:yaml.org,2002:str"


def read_yaml_text(file: Path, what: str) -> str:
    """Returns the text of a YAML file. Raises ConfigError if it cannot be read or is too large.

    Args:
        what: What errors call the file, as in "the project file".
    """
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {what} {file}: {error.strerror}. Check its path.") from None
    if len(data) > MAX_YAML_BYTES:
        raise ConfigError(f"{file} is over the limit of {MAX_YAML_BYTES >> 20} MiB for {what}. Check its path.")
    return decode_text(data, str(file)).text


def parse_yaml(text: str, file: Path, loader: "type[TextLoader | SettingsLoader]") -> Any:
    """Returns the values in a YAML text. Raises a ConfigError that names the file that it came from, and the line."""
    try:
        # From a stream: given a string, PyYAML's errors quote whole lines, with any password in them.
        return yaml.load(io.StringIO(text), loader)
    except yaml.MarkedYAMLError as error:
        cause = error.problem if isinstance(error, _UnusableYAMLError) else f"not valid YAML: {error.problem}"
        lines = _lines_at_fault(error, text)
        if len(lines) > 1:
            raise ConfigError(f"{file}, lines {lines[0]} to {lines[-1]}: {cause}. Check those lines.") from None
        line = f", line {lines[0]}" if lines else ""
        raise ConfigError(f"{file}{line}: {cause}. Correct that line.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # an escape such as "\Uffffffff" gives the last two
        raise ConfigError(f"{file}: not a YAML text file: {first_line(error)}") from None


def _lines_at_fault(error: yaml.MarkedYAMLError, text: str) -> range:
    """Returns the numbers of the lines that may hold the mistake, counted from 1.

    PyYAML notices a missing bracket, quote or colon only on a later line, or at the end of the text. Its error's
    context then says where the unfinished part began.
    """
    if error.problem_mark is None:
        return range(0)
    last = min(error.problem_mark.line + 1, text.rstrip().count("\n") + 1)
    if error.context_mark is None or "block" in (error.context or ""):  # a block may be the whole file
        return range(last, last + 1)
    return range(min(error.context_mark.line + 1, last), last + 1)


class _UnusableYAMLError(yaml.MarkedYAMLError):
    """The YAML is valid, but cannot be used."""


class _Size(NamedTuple):
    """The size of a YAML value with all that it holds, as if each alias were written out."""

    values: int
    characters: int
    depth: int


class _SizeLimitedComposer(Composer):
    """Measures the document as PyYAML builds it, since a few lines of aliases can stand for millions of values."""

    def compose_document(self) -> yaml.Node | None:
        """Builds the tree of one document."""
        self._size_by_node: dict[yaml.Node, _Size] = {}
        self._depth = 0
        return super().compose_document()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Builds the next value. It is refused if it passes a limit, holds itself, or has a null character."""
        mark = self.peek_event().start_mark  # type: ignore[attr-defined]
        self._depth += 1
        # Checked on the way down too, before deep nesting can overflow Python's stack.
        _require_within_limits(_Size(values=len(self._size_by_node), characters=0, depth=self._depth), mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        is_unfinished = node.end_mark is None
        if is_unfinished:
            raise _UnusableYAMLError(problem="an alias stands for a value that holds it", problem_mark=mark)
        if isinstance(node, yaml.ScalarNode) and "\0" in node.value:
            raise _UnusableYAMLError(problem=r"within double quotes, \0 is a null character", problem_mark=mark)
        if node not in self._size_by_node:  # an alias gives a node that has been measured
            self._size_by_node[node] = self._measure(node)
        _require_within_limits(self._size_by_node[node], mark)
        return node

    def _measure(self, node: yaml.Node) -> _Size:
        """Returns the size of a node whose children have been measured."""
        if isinstance(node, yaml.ScalarNode):
            return _Size(values=1, characters=len(node.value), depth=1)
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = [child for key_and_value in node.value for child in key_and_value]
        sizes = [self._size_by_node[child] for child in children]
        return _Size(
            values=1 + sum(size.values for size in sizes),
            characters=sum(size.characters for size in sizes),
            depth=1 + max((size.depth for size in sizes), default=0),
        )


def _require_within_limits(size: _Size, mark: yaml.Mark) -> None:
    """Raises an error that points at `mark` if a value is nested too deeply or holds too much."""
    if size.depth > MAX_YAML_DEPTH:
        raise _UnusableYAMLError(problem=f"values are nested more than {MAX_YAML_DEPTH} deep", problem_mark=mark)
    if size.values > MAX_YAML_VALUES or size.characters > MAX_YAML_BYTES:
        limits = f"{MAX_YAML_VALUES:,} values or {MAX_YAML_BYTES >> 20} MiB"
        problem = f"the file holds over {limits}, counting each use of an alias"
        raise _UnusableYAMLError(problem=problem, problem_mark=mark)


class TextLoader(yaml.BaseLoader, _SizeLimitedComposer):
    """A YAML loader that reads every value as text."""


class SettingsLoader(yaml.SafeLoader, _SizeLimitedComposer):
    """A YAML loader for settings, which reads numbers and booleans too."""

    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        """Returns the YAML type of a value. A date stays text, since here it is a folder's name or a cell's value.

        So does any very long value, which would be slow to convert to a number.
        """
        if kind is yaml.ScalarNode and len(value) > _MAX_NUMBER_LENGTH:
            return _TEXT_TAG
        tag = super().resolve(kind, value, implicit)
        return _TEXT_TAG if tag.endswith(":timestamp") else tag

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Returns a node's Python value. One that does not fit its type gives an error with its line."""
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # as for `0x_` or `!!bool maybe`
            type_name = node.tag.rpartition(":")[2]
            problem = f"this is no {type_name}, so put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Returns a mapping as a dict. A repeated key is an error, where PyYAML would drop the first value."""
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
        return super().construct_mapping(node, deep)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """Raises an error that points at the second use of a key."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark)
        seen.add(key.value)
