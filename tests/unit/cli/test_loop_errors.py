"""What the event loop reports by itself."""

import socket
from types import SimpleNamespace

import pytest

from reconciler.cli.logs import log_loop_error

CLOSED = SimpleNamespace(is_closing=lambda: True)


@pytest.mark.parametrize(
    ("context", "is_crash"),
    [
        ({"exception": RuntimeError("the handler is closed"), "transport": CLOSED}, False),
        ({"exception": socket.gaierror()}, False),
        ({"exception": KeyError("a bug"), "transport": CLOSED}, True),
        ({"exception": RuntimeError("a bug")}, True),
    ],
)
def test_only_a_failure_of_the_network_is_not_logged_as_a_crash(context, is_crash):
    crashes = []
    log_loop_error(SimpleNamespace(default_exception_handler=crashes.append), context | {"message": "it failed"})
    assert bool(crashes) == is_crash
