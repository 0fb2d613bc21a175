"""The manual against the product: its commands, options, Python names and links exist."""

import re
import tomllib

import pytest
import typer

import ocdata
from ocdata.campaign.settings import Settings
from ocdata.cli.main import app
from ocdata.schema import validate
from tests.support.manual import PAGES, blocks

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_commands_and_their_options_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^ *|`|&& )ocdata ([a-z][^`#&\n]*)(?=[`#&\n])", text, re.MULTILINE):
        command, words = typer.main.get_command(app), line.split()
        if not (f"`ocdata {line}`" in text or any(f"ocdata {line}" in b for b in text.split("```")[1::2])):
            continue  # a sentence that begins with the product's name
        while words and hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if re.match(r"--?[A-Za-z]", word)} <= options | {"--help"}, line


def test_python_names_exist(page):
    assert set(re.findall(r"\bocdata\.(\w+)\(", page.read_text())) <= set(ocdata.__all__)


def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_every_example_is_of_a_kind_that_is_run_or_checked(page):
    for language, text in blocks(page):
        if language == "toml":
            validate(Settings, tomllib.loads(text), page)
        elif language not in ("sh", "python"):
            assert not re.search(r"^ocdata ", text, re.MULTILINE), text
