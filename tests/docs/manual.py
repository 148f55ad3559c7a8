"""The pages of the manual, and their fenced blocks. README.md here says how blocks are marked."""

import dataclasses
import functools
import re
import textwrap
from pathlib import Path

# Bazel's runfiles are links, so this is the checkout: a page may point to any file in it.
ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]

_FENCED = re.compile(
    r"^(?: *<!-- (?P<mark>file|from|run by|not run|output)(?:: (?P<argument>.+))? -->\n+)?"
    r"(?P<indent> *)```(?P<language>.*)\n(?P<text>(?:.*\n)*?)(?P=indent)```$",
    re.MULTILINE,
)


@dataclasses.dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    mark: str | None
    argument: str | None
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@functools.cache
def source(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    """The page without its blocks."""
    return _FENCED.sub("", source(page))


def spans(page):
    """The page's inline code."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def blocks(*pages):
    """Those of the given pages, or of all."""
    return [
        Block(
            page,
            source(page).count("\n", 0, found.start("text")),
            *found.group("language", "mark", "argument"),
            textwrap.dedent(found["text"]),
        )
        for page in pages or PAGES
        for found in _FENCED.finditer(source(page))
    ]


def unmarked(*languages):
    return [each for each in blocks() if each.language in languages and each.mark is None]


def block(page, phrase):
    """The text of the page's one block that holds the phrase."""
    found = [each.text for each in blocks(page) if phrase in each.text]
    assert len(found) == 1, f"{len(found)} blocks of {page} hold {phrase!r}"
    return found[0]
