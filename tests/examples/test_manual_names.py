"""What the manual names in passing exists: calls, options, files and the targets of links."""

import re

import pytest
from pages import FENCE, PAGES, ROOT, blocks_of, commands_of, help_of

import treadle as td

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def text_of(*patterns):
    return "".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))


def prose_of(page):
    return FENCE.sub("", page.read_text())


def spans_of(page):
    return [span.replace("\n", " ") for span in re.findall("`([^`]+)`", prose_of(page))]


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text))


@pytest.fixture(scope="module")
def helps(treadle):
    return help_of(treadle)


def test_its_calls_and_fields_are_in_the_headers(page):
    headers = text_of("include/treadle/*.h")
    elements = re.findall(r"TD_[A-Z]+ARY\((\w+)", headers)
    known = {*re.findall(r"\w+", headers), *(f"td_{e}{form}" for e in elements for form in ("", "_into"))}
    named = set(re.findall(r"\b(?:td|TD)_\w+", page.read_text())) - {"td_NAME", "td_NAME_into"}
    assert named - known == set()
    assert {name for name in re.findall(r"\btd\.(\w+)", page.read_text()) if not hasattr(td, name)} == set()


def test_its_commands_take_the_options_that_it_gives_them(page, helps):
    for span in spans_of(page):
        if command := re.match(r"treadle ([a-z][a-z-]*)", span):
            assert options_in(span) - options_in(helps[command[1]]) == set(), span


def test_its_lines_for_the_run_script_are_understood(page):
    usage = (ROOT / "run").read_text().split("TEXT")[1]
    options = options_in(text_of("run", "scripts/*.sh", "scripts/*.py", "bench/*.py"))
    lines = [line for block in blocks_of(page) if block.language == "sh" for line in commands_of(block.code)]
    for line in lines + spans_of(page):
        if words := re.search(r"\./run ([a-z]+)(?: ([a-z]+)\b)?", line):
            entry = re.search(rf"^  {words[1]} .*(\n    .*)*", usage, re.MULTILINE)
            assert entry and (words[2] or words[1]) in re.findall(r"\w+", entry[0]), line
            assert options_in(line) - options == set(), line


def test_the_files_that_it_names_exist(page):
    for span in spans_of(page):
        if re.fullmatch(r"(src|cli|include|tests|scripts|bench|python|cmake|tools|docs)/[a-z0-9_./]+", span):
            assert (ROOT / span).exists(), span


def test_its_links_lead_somewhere(page):
    prose = re.sub("`[^`]+`", "", prose_of(page))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor


def test_the_readme_lists_it(page):
    assert page.name == "README.md" or f"]({page.relative_to(ROOT)})" in (ROOT / "README.md").read_text()
