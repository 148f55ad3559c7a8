"""A throwaway certificate authority, made with the environment's openssl."""

import subprocess
import sys
from pathlib import Path

OPENSSL = Path(sys.prefix) / "bin" / "openssl"


class Authority:
    """`ca` has signed `cert`, which is good for a server on 127.0.0.1 and for a client."""

    def __init__(self, folder):
        folder.mkdir()
        self.ca, ca_key = folder / "ca.pem", folder / "ca.key"
        self.cert, self.key = folder / "cert.pem", folder / "cert.key"
        _issue(self.ca, ca_key, "-subj", "/CN=test authority")
        _issue(
            *(self.cert, self.key, "-subj", "/CN=test", "-CA", self.ca, "-CAkey", ca_key),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"),
        )


def _issue(cert, key, *flags):
    command = [OPENSSL, "req", "-x509", "-days", "2", "-noenc", "-out", cert, "-keyout", key]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", *flags]
    subprocess.run(command, check=True, capture_output=True)
