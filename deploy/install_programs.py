"""Installs pinned programs from conda-forge: `install_programs.py service DIR HELM_VERSION`, or `sandbox DIR`."""

import sys
from functools import partial
from pathlib import Path

import anyio

from reconciler.sandbox.binaries import PINS
from reconciler.sandbox.conda import install

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["service", folder, helm_version]:
            kustomize = next(pin for pin in PINS if pin.startswith("kustomize "))
            pins = kustomize, f"kubernetes-helm =={helm_version}"
            anyio.run(partial(install, pins, Path(folder), with_dependencies=False))
        case ["sandbox", folder]:
            anyio.run(install, PINS, Path(folder))
        case _:
            sys.exit(__doc__)
