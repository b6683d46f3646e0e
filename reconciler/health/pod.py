"""The rule for a Pod that an app declares itself."""

from reconciler.health.fields import condition, degraded, explanation, healthy, progressing, unknown
from reconciler.health.generation import lag, stated_generation
from reconciler.model.health import Health
from reconciler.model.objects import ARGO, Obj, annotation, dig, mappings, number, text


def pod(obj: Obj) -> Health:
    phase, message = text(obj, "status", "phase"), text(obj, "status", "message")
    if phase == "Succeeded":
        return healthy(message)
    if phase == "Failed":
        return degraded(message or _cause_of_failure(obj))
    if _is_service(obj) and (verdict := _service_health(obj, phase)):
        return verdict
    if phase in ("Pending", "Running"):
        return progressing(message or f"The Pod is {phase.lower()}")
    return unknown(message or "The Pod's phase is not known")


def _is_service(obj: Obj) -> bool:
    """Whether the Pod is meant to keep running, as opposed to finish."""
    if text(obj, "spec", "restartPolicy") in ("Always", ""):
        return True
    is_hook = annotation(obj, ARGO + "hook") or annotation(obj, "helm.sh/hook")
    return annotation(obj, ARGO + "ignore-restart-policy") == "true" and not is_hook


def _service_health(obj: Obj, phase: str) -> Health | None:
    if waiting := lag(obj, stated_generation(obj.get("status"))):
        return waiting
    containers = mappings(obj, "status", "containerStatuses")
    waits = [dig(container, "state", "waiting") for container in containers]
    if stuck := [explanation(wait) for wait in waits if _is_fault(text(wait, "reason"))]:
        return degraded(", ".join(stuck))
    if phase != "Running":
        return None
    if condition(obj, "Ready", "True"):
        return healthy()
    if restarted := [text(each, "name") for each in containers if dig(each, "lastState", "terminated") is not None]:
        return degraded(f"Not ready after a restart of {', '.join(restarted)}")
    return progressing("The Pod is not ready")


def _is_fault(reason: str) -> bool:
    return reason.startswith("Err") or reason.endswith(("Error", "BackOff"))


def _cause_of_failure(obj: Obj) -> str:
    for container in mappings(obj, "status", "initContainerStatuses") + mappings(obj, "status", "containerStatuses"):
        end = dig(container, "state", "terminated")
        if code := number(end, "exitCode"):
            return f"Container {text(container, 'name')} exited with code {code}: {explanation(end)}".rstrip(": ")
    return "The Pod failed"
