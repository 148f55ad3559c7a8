"""--etcd and the flags that go with it, TLS included."""

import subprocess

import pytest

from tests.cli.program import assert_refused, gradkv, wait_for
from tests.end_to_end.certificates import OPENSSL, Authority
from tests.etcd.members import Etcd


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """By the words that stand for them below. The authority is not that of any etcd here."""
    folder = tmp_path_factory.mktemp("files")
    authority = Authority(folder / "tls")
    paths = {"CA": authority.ca, "CERT": authority.cert, "KEY": authority.key, "FOLDER": folder}
    paths |= {word: folder / word.lower() for word in ("CUT", "DER", "LOCKED", "MISSING")}
    paths["CUT"].write_bytes(authority.ca.read_bytes()[:200])
    for command in (
        ["x509", "-in", authority.ca, "-outform", "der", "-out", paths["DER"]],
        ["pkey", "-in", authority.key, "-aes128", "-passout", "pass:x", "-out", paths["LOCKED"]],
    ):
        subprocess.run([OPENSSL, *command], check=True)
    return paths


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("guarded"), mutual=True) as running:
        yield running


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("--etcd ,", "--etcd: it needs a URL"),
        ("--etcd 127.0.0.1", "usual port is 2379"),
        ("--etcd 127.0.0.1:0", '"127.0.0.1:0" is not'),
        ("--etcd AT,ftp://AT", '"ftp://'),
        ("--etcd http://AT/v3", '/v3" is not'),
        ("--etcd unix:etcd.sock", '"unix:etcd.sock" is not'),
        ("--etcd http://me:secret@AT", "cannot name a user"),
        ("--etcd http://AT,https://AT", "mixes http:// and https://"),
        ("--etcd AT --coordinator AT", "--coordinator or --etcd, not both"),
        ("--cluster c", "--cluster needs --etcd"),
        ("--etcd AT --cluster " + "c" * 257, "--cluster must have 1 to 256 bytes"),
        ("--etcd-ca CA", "--etcd-ca needs --etcd"),
        ("--etcd http://AT --etcd-ca CA", "--etcd-ca needs https://"),
        ("--etcd AT --etcd-cert CERT", "--etcd-cert needs --etcd-key"),
        ("--etcd AT --etcd-key KEY", "--etcd-key needs --etcd-cert"),
        ("--etcd AT --etcd-ca MISSING", "No such file"),
        ("--etcd AT --etcd-ca FOLDER", "--etcd-ca: cannot read"),
        ("--etcd AT --etcd-ca /dev/zero", "too much for a PEM file"),
        ("--etcd AT --etcd-ca DER", "no whole certificate in PEM format"),
        ("--etcd AT --etcd-ca CUT", "no whole certificate in PEM format"),
        ("--etcd AT --etcd-cert KEY --etcd-key CERT", "--etcd-cert: "),
        ("--etcd AT --etcd-cert CERT --etcd-key CERT", "no whole private key in PEM format"),
        ("--etcd AT --etcd-cert CERT --etcd-key LOCKED", "is encrypted"),
    ],
)
def test_bad_flags_are_refused(folder, address, files, words, phrase):
    flags = [files.get(word, word.replace("AT", address)) for word in words.split()]
    result = gradkv("serve", "--socket", folder / "s", "--insecure", *flags)
    assert_refused(result, phrase)
    assert "secret" not in result.stderr


def test_etcd_needs_a_token_or_insecure(folder, address):
    assert_refused(gradkv("serve", "--socket", folder / "s", "--etcd", address), "--token-file")


def test_urls_as_people_type_them(etcd, serve, address):
    daemon = serve("--insecure", "--etcd", f" {address}, {etcd.urls.upper()}/ ,")
    daemon.await_daemons(1)
    assert daemon.status()["coordinator"] == f"http://{address},{etcd.urls}"


def test_tls_with_a_bare_address(folder, serve):
    with Etcd(folder, tls=True) as etcd:
        bare = etcd.urls.removeprefix("https://")
        daemon = serve("--insecure", "--etcd", bare, "--etcd-ca", etcd.authority.ca)
        daemon.await_daemons(1)
        assert daemon.status()["coordinator"] == etcd.urls


@pytest.mark.parametrize(
    ("start", "newline"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n"), (b"Bag Attributes\n", b"\n")]
)
def test_mutual_tls_with_files_as_people_save_them(guarded, folder, serve, start, newline):
    flags = ["--insecure", "--etcd", guarded.urls, "--cluster", folder.name]
    for name in ("ca", "cert", "key"):
        text = start + getattr(guarded.authority, name).read_bytes().strip()
        (folder / name).write_bytes(text.replace(b"\n", newline))
        flags += [f"--etcd-{name}", folder / name]
    serve(*flags).await_daemons(1)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("https://AT --etcd-cert cert --etcd-key key", "certificate verify failed"),
        ("https://AT --etcd-ca CA --etcd-cert cert --etcd-key key", "certificate verify failed"),
        ("https://NAME --etcd-ca ca --etcd-cert cert --etcd-key key", "not in peer certificate"),
        ("https://AT --etcd-ca ca", "needs --etcd-cert"),
        ("https://AT --etcd-ca ca --etcd-cert CERT --etcd-key KEY", "trusts --etcd-cert"),
        ("https://AT --etcd-ca ca --etcd-cert cert --etcd-key KEY", "--etcd-key goes with"),
        ("http://AT", "needs https://"),
    ],
)
def test_a_failed_handshake_is_explained(guarded, files, serve, words, phrase):
    at = guarded.urls.removeprefix("https://")
    words = words.replace("AT", at).replace("NAME", at.replace("127.0.0.1", "localhost")).split()
    paths = files | vars(guarded.authority)
    daemon = serve("--insecure", "--etcd", *(paths.get(word, word) for word in words))
    wait_for(lambda: words[0] in daemon.status().get("coordinator_error", ""), "the error")
    assert phrase in daemon.status()["coordinator_error"], daemon.log.read_text()
    assert not daemon.status().get("daemons")
    for key in (files["KEY"], guarded.authority.key):
        assert key.read_text().splitlines()[1] not in daemon.log.read_text()
