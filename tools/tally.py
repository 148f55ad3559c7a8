"""Prints "N passed, N failed, N skipped" for one CI run, and exits non-zero if any failed.

Usage: tally.py BUILD_EVENTS_JSON LINT_EXIT_CODE TEST_EXIT_CODE

Bazel's build events name the JUnit files of this very run, so a stale file is never counted.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

Event = dict[str, Any]


def read_events(path: Path) -> Iterator[Event]:
    for line in path.read_text().splitlines(keepends=True):
        if line.endswith("\n"):  # A Bazel that crashed leaves half a line.
            yield json.loads(line)


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_cases(result: Event) -> Counter[str]:
    """One run of a test program. If it crashed or timed out, that is a failure of its own."""
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            try:
                report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
                counts.update(map(outcome, report.iter("testcase")))
            except (OSError, ElementTree.ParseError):
                counts["failed"] += 1
    if result.get("status") != "PASSED":
        counts["failed"] = max(counts["failed"], 1)
    return counts


def count_run(events: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    unbuilt = set()
    for event in read_events(events):
        target = event["id"].get("targetCompleted") or event["id"].get("targetConfigured")
        if "testResult" in event:
            counts += count_cases(event["testResult"])
        elif target and "configured" not in event and not event.get("completed", {}).get("success"):
            unbuilt.add(target["label"])
    counts["failed"] += len(unbuilt)
    return counts


def main(events: str, lint_exit_code: str, test_exit_code: str) -> int:
    counts = count_run(Path(events))
    if test_exit_code != "0":
        counts["failed"] = max(counts["failed"], 1)
    if lint_exit_code != "0":
        counts["failed"] += 1
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
