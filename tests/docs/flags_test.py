"""Commands and settings that the pages name, run or not, against the program's --help."""

import functools
import re
import subprocess

import pytest

from tests.cli.program import gradkv
from tests.docs.manual import PAGES, ROOT, blocks, prose, source, spans

FLAG = r"(?<![\w-])--[a-z][\w-]*"
COMMAND = r"(?:^ *|\(|bin/|(?:run|env|exec|\w=\S*) )gradkv +([a-z]+)(?: |$)"
OF_OTHER_PROGRAMS = {"--auto-compaction-retention", "--go_opt", "--test_lang_filters"}
every_page = pytest.mark.parametrize("page", PAGES)


@functools.cache
def help_of(*command):
    result = gradkv(*command, "--help")
    assert result.returncode == 0, result.stderr
    return result.stdout


def commands():
    return re.findall(r"^  (\w+)  ", help_of().partition("SUBCOMMANDS:")[2], re.MULTILINE)


def flags_of(*command):
    return set(re.findall(f"^ +(?:-h, +)?({FLAG})", help_of(*command), re.MULTILINE))


def all_flags():
    return flags_of().union(*map(flags_of, commands()))


def files(*folders):
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file()]
    return [path.read_text(errors="replace") for path in paths if "tests/docs" not in str(path)]


def command_lines(page):
    scripts = [each.text for each in blocks(page) if each.language == "sh"]
    lines = [line for text in scripts for line in text.replace("\\\n", " ").splitlines()]
    return [re.sub(r"(^|\s)#.*", "", line) for line in lines] + spans(page)


def not_run(page):
    return "\n".join([prose(page), *(b.text for b in blocks(page) if b.mark == "not run")])


@every_page
def test_commands_have_the_flags_that_they_are_given(page):
    wrong = []
    for line in command_lines(page):
        for part in re.split(r" -- |[|;&]", line):
            if found := re.search(COMMAND, part):
                known = flags_of(found[1]) if found[1] in commands() else None
                if known is None or set(re.findall(FLAG, part[found.end() :])) - known:
                    wrong.append(part)
    assert not wrong


@every_page
def test_tasks_of_dev_exist(page):
    tasks = re.findall(r"^#   \./dev (\S+)", source("dev"), re.MULTILINE)
    assert not set(re.findall(r"\./dev ([a-z][a-z-]*)", "\n".join(command_lines(page)))) - {
        *tasks,
        "help",
    }


def test_flags_that_stand_alone_exist():
    scripts = files("tests/bench", "tests/soak", "tests/gpu", "tests/fuzz", "examples", "deploy")
    scripts.append(source("dev"))
    known = all_flags() | OF_OTHER_PROGRAMS | set(re.findall(FLAG, "\n".join(scripts)))
    named = [(page, re.match(FLAG, span)) for page in PAGES for span in spans(page)]
    assert not [(page, flag[0]) for page, flag in named if flag and flag[0] not in known]


def test_variables_exist():
    pattern = r"\bGRADKV_[A-Z_]*[A-Z]\b"
    code = files("cli", "client", "deploy", "examples", "proto", "tensor", "tests")
    known = set(re.findall(pattern, "\n".join([source("dev"), *code])))
    known |= {"GRADKV_DOUBLE_" + name for name in re.findall(r'Switch\("(\w+)', "\n".join(code))}
    known |= {"GRADKV_" + flag[2:].upper().replace("-", "_") for flag in all_flags()}
    named = [(page, name) for page in PAGES for name in re.findall(pattern, not_run(page))]
    assert not [(page, name) for page, name in named if name not in known]


def test_every_command_and_flag_is_in_the_manual():
    manual = "\n".join(map(source, PAGES))
    assert "serve" in commands()
    assert not [command for command in commands() if f"gradkv {command}" not in manual]
    assert not sorted(all_flags() - set(re.findall(FLAG, manual)))


@pytest.mark.parametrize("block", [b for b in blocks() if b.language == "sh" and b.mark], ids=str)
def test_scripts_that_are_not_run_here_parse(block):
    result = subprocess.run(["bash", "-n"], input=block.text, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
