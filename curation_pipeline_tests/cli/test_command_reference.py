"""docs/commands.md lists exactly the commands, arguments and options that there are, and each has its own help."""

import re

import pytest
import typer

from curation_pipeline.cli import app
from curation_pipeline_tests.support.projects import REPOSITORY

GROUP = typer.main.get_command(app)
# By the heading of its section. The options that stand before a command are those of `curation` itself.
COMMANDS = {"curation": GROUP} | {f"curation {name}": command for name, command in GROUP.commands.items()}


@pytest.fixture(scope="module")
def sections():
    """The text below each second-level heading of the page."""
    _, *parts = re.split(r"^## (.+)\n", (REPOSITORY / "docs" / "commands.md").read_text(), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def table_rows(section):
    """Returns the cells of each row of a section's table that names an argument or option."""
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    return {spellings_in(cells[0]): cells for cells in rows}


def spellings_in(cell):
    """Returns {"--output", "-o"} for "`--output FILE`, `-o`", and {"PATHS"} for "`PATHS...`"."""
    return frozenset(re.findall(r"`([\w-]+)[^`]*`", cell))


def spellings_of(parameter):
    if parameter.param_type_name == "argument":
        return frozenset([parameter.name.upper()])
    return frozenset([*parameter.opts, *parameter.secondary_opts])


def test_the_page_has_a_section_for_each_command_and_no_other(sections):
    assert set(sections) == set(COMMANDS)


@pytest.mark.parametrize("heading", COMMANDS)
def test_a_section_lists_its_commands_arguments_and_options_with_their_defaults(sections, heading):
    rows = table_rows(sections[heading])
    parameters = {spellings_of(parameter): parameter for parameter in COMMANDS[heading].params}
    assert set(rows) == set(parameters)
    for spellings, parameter in parameters.items():
        _, default, _ = rows[spellings]
        if parameter.required:
            assert default == "required"
        elif isinstance(parameter.default, bool):
            assert default == ("on" if parameter.default else "off")
        elif parameter.default is not None:
            assert default == f"`{parameter.default}`"


@pytest.mark.parametrize("name", GROUP.commands)
def test_a_section_has_an_example_of_its_command(sections, name):
    examples = "".join(re.findall(r"^```\w+\n(.*?)^```", sections[f"curation {name}"], re.MULTILINE | re.DOTALL))
    assert re.search(rf"curation(_pipeline)? {name}(\s|$)", examples)


@pytest.mark.parametrize("heading", COMMANDS)
def test_every_command_argument_and_option_has_help(heading):
    command = COMMANDS[heading]
    assert command.help
    assert [parameter.name for parameter in command.params if not parameter.help] == []
