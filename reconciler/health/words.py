"""What the words in a custom resource's status mean: a phase, a state, a reason, or the type of a condition."""

import re
from functools import lru_cache
from itertools import pairwise

from reconciler.model.health import HealthStatus

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LONGEST = 200  # characters that are read of a phrase


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


FAILED = _set("""
    aborted backoff broken canceled cancelled conflict conflicted crash crashed degraded denied err errored error errors
    exceeded expired fail failed failing failure failures fatal faulted forbidden invalid lost misconfigured
    noncompliant red refused rejected stalled terminal timeout unauthorized unhealthy unreachable unrecoverable
    unschedulable unsupported
""")
BUSY = _set("""
    applying bootstrapping building configuring creating deleting deploying initial initialising initializing installing
    issuing migrating new pending preparing processing progress progressing promoting provisioning queued reconciling
    recovering restarting restoring resuming rolling scaling starting stopping submitted syncing terminating unavailable
    unready updating upgrading waiting yellow
""")
PAUSED = _set("halted hibernated hibernating paused stopped suspended")
DONE = _set("complete completed done finished passed succeeded success successful successfully")
FINE = DONE | _set("""
    accepted active admitted applied approved attached available bound compliant configured connected created deployed
    established green healthy installed ok online operational programmed promoted provisioned ready reconciled resolved
    running serving stable synced synchronized valid
""")
_NEGATIONS = _set("no non not")


@lru_cache(maxsize=2048)
def _split(phrase: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(phrase))


def words_of(phrase: str) -> tuple[str, ...]:
    """Of `NotReady`, `NOT_READY` or `not ready` alike."""
    return _split(phrase[:_LONGEST])


def meaning_of(phrase: str) -> HealthStatus | None:
    """None if no word of it is known."""
    words = words_of(phrase)
    negated = {word for before, word in pairwise(words) if before in _NEGATIONS}
    plain = set(words) - negated
    if plain & FAILED or negated & {"compliant", "found", "valid"}:
        return HealthStatus.DEGRADED
    if plain & BUSY or negated & FINE:
        return HealthStatus.PROGRESSING
    if plain & PAUSED:
        return HealthStatus.SUSPENDED
    return HealthStatus.HEALTHY if plain & FINE else None
