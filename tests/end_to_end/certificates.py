"""A throwaway certificate authority, made with the environment's openssl."""

import subprocess
import sys
from pathlib import Path

OPENSSL = Path(sys.prefix) / "bin" / "openssl"


class Authority:
    """`ca` has signed `cert`, which is good for a server on 127.0.0.1 and for a client.

    All files go into `folder`, which it makes.
    """

    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir()
        self.ca, self._ca_key = self._make("ca", "-days", "2")
        self.cert, self.key = self.issue("host")

    def issue(self, name, hosts="IP:127.0.0.1,DNS:localhost", expired=False):
        """Returns the paths of another certificate and of its key."""
        dates = ["-not_before", "20200101000000Z", "-not_after", "20200102000000Z"]
        return self._make(
            *(name, "-CA", self.ca, "-CAkey", self._ca_key),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={hosts}"),
            *(dates if expired else ["-days", "2"]),
        )

    @property
    def flags(self):
        """For a daemon. With no token beside them, they mean mutual TLS."""
        return ["--tls-ca", self.ca, "--tls-cert", self.cert, "--tls-key", self.key]

    @property
    def options(self):
        """For gradkv.connect."""
        return {"tls_ca": self.ca, "tls_cert": self.cert, "tls_key": self.key}

    def _make(self, name, *flags):
        cert, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        command = [OPENSSL, "req", "-x509", "-noenc", "-out", cert, "-keyout", key]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-subj", f"/CN={self._folder.name} {name}", *flags]
        subprocess.run(command, check=True, capture_output=True)
        return cert, key
