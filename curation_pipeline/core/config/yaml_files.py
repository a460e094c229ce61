"""Reading the user's YAML files, within limits that keep the answer quick."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.composer import Composer

from curation_pipeline.core.errors import ConfigError, first_line
from curation_pipeline.core.text import decode_text

MAX_YAML_BYTES = 4 << 20
MAX_YAML_VALUES = 100_000
MAX_YAML_DEPTH = 50
_TEXT_TAG = "tag:yaml.org,2002:str"
_LONGEST_NUMBER = 100


class _Size(NamedTuple):
    """Of a value with all that it holds, and with each alias written out."""

    values: int
    characters: int
    depth: int


class _Refused(yaml.MarkedYAMLError):
    """The YAML is valid, but cannot be used."""


class _Limited(Composer):
    """Measures the document as it is parsed, since a few lines of aliases can stand for millions of values."""

    def compose_document(self) -> yaml.Node | None:
        self._sizes: dict[yaml.Node, _Size] = {}
        self._depth = 0
        return super().compose_document()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        mark = self.peek_event().start_mark  # type: ignore[attr-defined]
        self._depth += 1
        _require_within_limits(_Size(len(self._sizes), 0, self._depth), mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if node.end_mark is None:
            raise _Refused(problem="an alias stands for a value that holds it", problem_mark=mark)
        if isinstance(node, yaml.ScalarNode) and "\0" in node.value:
            raise _Refused(problem=r"within double quotes, \0 is a null character", problem_mark=mark)
        if node not in self._sizes:
            self._sizes[node] = self._measure(node)
        _require_within_limits(self._sizes[node], mark)
        return node

    def _measure(self, node: yaml.Node) -> _Size:
        if isinstance(node, yaml.ScalarNode):
            return _Size(1, len(node.value), 1)
        children = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        sizes = [self._sizes[child] for child in children]
        return _Size(
            1 + sum(size.values for size in sizes),
            sum(size.characters for size in sizes),
            1 + max((size.depth for size in sizes), default=0),
        )


def _require_within_limits(size: _Size, mark: yaml.Mark) -> None:
    if size.depth > MAX_YAML_DEPTH:
        raise _Refused(problem=f"values are nested more than {MAX_YAML_DEPTH} deep", problem_mark=mark)
    if size.values > MAX_YAML_VALUES or size.characters > MAX_YAML_BYTES:
        limits = f"{MAX_YAML_VALUES:,} values or {MAX_YAML_BYTES >> 20} MiB"
        raise _Refused(problem=f"the file holds over {limits}, counting each use of an alias", problem_mark=mark)


class TextLoader(yaml.BaseLoader, _Limited):
    """Reads every value as text."""


class SettingsLoader(yaml.SafeLoader, _Limited):
    """Reads numbers and switches too. A date stays text, since it is a folder's name or a cell's value."""

    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and len(value) > _LONGEST_NUMBER:
            return _TEXT_TAG
        tag = super().resolve(kind, value, implicit)
        return _TEXT_TAG if tag.endswith(":timestamp") else tag

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # as for `0x_` or `!!bool maybe`
            problem = f"this is no {node.tag.rpartition(':')[2]}, so put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, which plain YAML loading resolves by dropping the first value."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml_text(file: Path, what: str) -> str:
    """`what` says which file this is, as in "the project file"."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {what} {file}: {error.strerror}. Check its path.") from None
    if len(data) > MAX_YAML_BYTES:
        raise ConfigError(f"{file} is over the limit of {MAX_YAML_BYTES >> 20} MiB for {what}. Check its path.")
    return decode_text(data, str(file)).text


def parse_yaml(text: str, file: Path, loader: type[TextLoader | SettingsLoader]) -> Any:
    """Raises ConfigError, which names the file and the line."""
    try:
        return yaml.load(io.StringIO(text), loader)  # from a string, its errors quote lines, with any password
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = error.problem if isinstance(error, _Refused) else f"not valid YAML: {error.problem}"
        raise ConfigError(f"{file}{line}: {cause}. Correct that line.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # an escape such as "\Uffffffff" gives the last two
        raise ConfigError(f"{file}: not a YAML text file: {first_line(error)}") from None
