"""Secrets stay out of what gradkv writes, and users' names stay text in it."""

import json
import unicodedata

import pytest

import gradkv
from tests.cli import program
from tests.python import jobs
from tests.safety.clients import in_python, variables

AWKWARD = 'a\nforged line\r\x1b[2J\x00\x85\u2028\u202e"}{} %s%n \\'


def test_no_secret_is_written(serve, address, authority, token, read_token, folder):
    wrong = folder / "wrong"
    wrong.write_text("open barley")
    flags = ["--read-token-file", read_token, "--log-level", "debug", *authority.flags]
    flags += ["--coordinator", address, "--trace-dir", folder]
    first = serve("--listen", address, "--token-file", token, *flags)
    outsider = serve("--listen", "127.0.0.1:0", "--token-file", wrong, *flags)
    program.wait_for(lambda: "token" in outsider.status()["coordinator_error"], "the refusal")

    written = []
    for path in token, read_token, wrong:
        options = {"token_file": path, **authority.options}
        written.append(in_python(address, **options))
        for form in "text", "json":
            env = variables(address=address, **options)
            result = program.gradkv("status", "--format", form, env=env)
            assert (result.returncode == 0) == (path != wrong), result.stderr
            written += [result.stdout, result.stderr]
    with gradkv.connect(address, token_file=token, **authority.options) as kv:
        written += [repr(kv), repr(kv._connection.settings)]
    for daemon in first, outsider:
        written.append(json.dumps(daemon.status()))
        daemon.process.terminate()
        daemon.process.wait(program.PATIENCE)
        written.append(daemon.log.read_text())
    written += [trace.read_text() for trace in folder.glob("gradkv-*.json")]

    assert "listening on" in first.log.read_text()
    for secret in "sesame", "only looking", "barley", authority.key.read_text().splitlines()[1]:
        assert secret not in "\n".join(written)


@pytest.mark.parametrize("form", ["text", "json"])
def test_names_stay_text_in_the_log(serve, form):
    daemon = serve("--log-format", form, "--log-level", "debug")
    with jobs.clients([daemon.address], 2, job=f"job {AWKWARD}") as (kv, _):
        kv.init(f"key {AWKWARD}", 0)
        with pytest.raises(gradkv.DeadlineExceededError):
            kv.push_pull(f"key {AWKWARD}", 1, timeout=0.05)
    program.wait_for(lambda: "has failed" in daemon.log.read_text(), "the failure in the log")
    daemon.kill()

    lines = daemon.log.read_bytes().decode().removesuffix("\n").split("\n")
    for line in lines:
        text = " ".join(map(str, json.loads(line).values())) if form == "json" else line
        assert not text.startswith("forged")
        assert not [c for c in text if unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp")], line
    (failure,) = [line for line in lines if "has failed" in line]
    assert failure.count("forged line") == failure.count("{} %s%n") == 2
