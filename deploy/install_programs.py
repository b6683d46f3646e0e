"""Installs pinned programs from conda-forge, which keeps old versions: `install_programs.py service|sandbox DIR`."""

import sys
from pathlib import Path

import anyio

from reconciler.sandbox.binaries import PINS
from reconciler.sandbox.conda import install

# These come in the versions that the tests use.
_SHARED = (
    "kubernetes-helm",
    "kustomize",
    "_openmp_mutex",
    "ca-certificates",
    "libgcc",
    "libgomp",
    "libstdcxx",
    "openssl",
)
SERVICE_PINS = (
    *(pin for pin in PINS if pin.split()[0] in _SHARED),
    "git ==2.56.0",
    "git-lfs ==3.7.1",
    "openssh ==10.5p1",
    "tini ==0.19.0",
    # What those depend on.
    "bzip2 ==1.0.8",
    "c-ares ==1.34.8",
    "icu ==78.3",
    "keyutils ==1.6.3",
    "krb5 ==1.22.2",
    "libcap ==2.78",
    "libcbor ==0.10.2",
    "libcurl ==8.23.0",
    "libedit ==3.1.20260512",
    "libev ==4.33",
    "libexpat ==2.8.5",
    "libfido2 ==1.17.0",
    "libgcc-ng ==16.2.0",
    "libiconv ==1.18",
    "libnghttp2 ==1.68.1",
    "libpsl ==0.23.1",
    "libssh2 ==1.11.1",
    "libstdcxx-ng ==16.2.0",
    "libudev1 ==262",
    "libxcrypt ==4.4.38",
    "libzlib ==1.3.2",
    "ncurses ==6.6",
    "pcre2 ==10.47",
    "perl ==5.44.0",
    "zstd ==1.5.7",
)

if __name__ == "__main__":
    which, folder = sys.argv[1:]
    anyio.run(install, {"service": SERVICE_PINS, "sandbox": PINS}[which], Path(folder))
