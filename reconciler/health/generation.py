"""Whether an object's status speaks of its present spec or of an earlier one."""

from typing import Any

from reconciler.health.fields import progressing
from reconciler.model.health import Health
from reconciler.model.objects import Obj, dig, mappings, number


def stated_generation(holder: Any) -> int | None:
    """The `observedGeneration` of a status or a condition. Some controllers write it as a string."""
    found = dig(holder, "observedGeneration")
    if isinstance(found, str) and found.isdecimal() and len(found) < 20:
        return int(found)
    return found if type(found) is int else None


def observed_generation(obj: Obj) -> int | None:
    """From the status, or else from the condition that was written last."""
    if (stated := stated_generation(dig(obj, "status")) or 0) > 0:  # CRDs have 0 and -1 as defaults
        return stated
    return max(filter(None, map(stated_generation, mappings(obj, "status", "conditions"))), default=None)


def reports_generation(obj: Obj) -> bool:
    return observed_generation(obj) is not None


def lag(obj: Obj, observed: int | None) -> Health | None:
    """Progressing while `observed` is behind the object's generation."""
    generation = number(obj, "metadata", "generation")
    if generation and observed is not None and observed < generation:
        return progressing(f"Waiting for its controller to observe generation {generation}")
    return None


def unobserved(obj: Obj) -> Health | None:
    """For kinds whose controller always reports a generation, so that none means "not seen yet"."""
    return lag(obj, observed_generation(obj) or 0)
