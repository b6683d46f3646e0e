"""The Lockstep service."""

from functools import cache


@cache
def installed_version() -> str:
    """The version in pyproject.toml, as the installed package records it."""
    from importlib.metadata import version  # slow to import, and most commands do not need it

    return version("lockstep-cd")
