"""What the pages say of each other and of the checkout."""

import re
import textwrap

import pytest

from tests.docs.manual import PAGES, ROOT, blocks, prose, source, spans

RUN_HERE = {"sh", "python", "diff", "cpp", "toml"}
SOURCES = {".cc", ".h", ".cu", ".py", ".proto", ".sh", ".bzl"}
every_page = pytest.mark.parametrize("page", PAGES)


def folders():
    """The checkout's own top folders, without Bazel's links and whatever its user has added."""
    return {"docs"} | {
        path.name
        for path in ROOT.iterdir()
        if path.is_dir() and not path.is_symlink() and path.name[0] != "."
        if (path / "BUILD").exists() or any(path.glob("*/BUILD"))
    }


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    without_code = re.sub(r"`[^`]+`", "code", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in link]


def lines(text):
    return [line.strip() for line in text.splitlines()]


@pytest.mark.parametrize("block", blocks(), ids=str)
def test_each_block_is_run_or_says_why_not(block):
    assert block.language, "name the language, or `text`"
    assert bool(block.argument) == (block.mark not in (None, "output"))
    page = blocks(block.page)
    match block.mark:
        case None:
            assert block.language in RUN_HERE | {"text"}, "nothing runs this language"
        case "file":
            later = page[page.index(block) + 1 :]
            users = [each for each in later if each.language == "sh" and each.mark is None]
            assert any(block.argument in each.text for each in users), "no command uses the file"
        case "output":
            before = page[: page.index(block)][-1]
            assert (before.language, before.mark) == ("sh", None), "no command is run before it"
        case "from":
            excerpt, whole = ("\n".join(lines(t)) for t in (block.text, source(block.argument)))
            assert excerpt in whole, f"{block.argument} differs from\n{textwrap.dedent(block.text)}"
        case "run by":
            test = source(block.argument)
            assert "tests.docs.manual" in test
            assert block.page in test
            phrases = re.findall(r"""(["'])(.{3,}?)\1""", test)
            assert any(phrase in block.text for _, phrase in phrases), "the test does not pick it"


@every_page
def test_no_fence_or_mark_is_left_over(page):
    assert not re.findall(
        r".*```.*|^ *~~~.*|<!-- (?:file|from|run|not|output).*", prose(page), re.M
    )


@every_page
def test_links_resolve(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@every_page
def test_paths_exist(page):
    tops = folders()
    paths = [span for span in spans(page) if re.fullmatch(r"[\w./-]+/[\w./-]*", span)]
    ours = [path for path in paths if path.partition("/")[0] in tops]
    assert not [path for path in ours if not (ROOT / path).exists()]


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links("README.md")}
    assert not set(PAGES) - listed - {"README.md"}


def test_the_map_has_every_folder_of_source_and_only_files_that_exist():
    table = source("docs/architecture.md").partition("## Map of the code")[2]
    mapped, missing = set(), []
    for first, second in re.findall(r"^\| (`.*?) \| (.*) \|$", table, re.MULTILINE):
        row = [ROOT / name for name in re.findall(r"`(\S+)/`", first)]
        mapped.update(row)
        files = re.findall(r"`([\w/]+\.\w{1,5})`", second)
        missing += [file for file in files if not any((folder / file).exists() for folder in row)]
    assert not missing + [folder for folder in mapped if not folder.is_dir()]

    expected = {ROOT / name for name in folders()}
    for name in folders() - {"docs", "examples", "tests", "tools", "deploy"}:
        expected |= {path.parent for path in (ROOT / name).rglob("*") if path.suffix in SOURCES}
    assert not sorted(expected - mapped)
