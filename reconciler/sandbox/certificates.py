"""Throwaway certificate authorities for one sandbox."""

import secrets
from pathlib import Path
from typing import NamedTuple

import trustme

from reconciler.sandbox.processes import LOOPBACK


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._ca = trustme.CA(organization_name=name)
        self.certificate = self._save(self._ca.cert_pem, "crt")

    def issue(self, name: str, *, group: str = "sandbox") -> KeyPair:
        """A certificate for the client `name` in `group`, and equally for a server on loopback."""
        leaf = self._ca.issue_cert(LOOPBACK, "localhost", common_name=name, organization_name=group)
        return KeyPair(self._save(leaf.cert_chain_pems[0], "crt"), self._save(leaf.private_key_pem, "key"))

    def _save(self, pem: trustme.Blob, suffix: str) -> Path:
        path = self._folder / f"{secrets.token_hex(8)}.{suffix}"
        pem.write_to_path(path)
        return path
