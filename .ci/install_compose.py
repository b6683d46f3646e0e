"""Installs docker-compose, with which tests check the compose files, and prints its folder."""

import anyio

from reconciler.sandbox.binaries import cache_folder, ensure_installed

print(anyio.run(ensure_installed, ("docker-compose ==5.5.1",), cache_folder()))
