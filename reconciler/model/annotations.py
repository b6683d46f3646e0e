"""What an object's annotations say about how to sync it: hook phases, wave and options."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from functools import lru_cache

from reconciler.model.decoding import bool_problems, exact_bool_problems
from reconciler.model.objects import ARGO, comma_list
from reconciler.model.options import NO_OPTIONS, Options

HOOK_STAMP = "lockstep/hook-run"


class Phase(StrEnum):
    PRE_SYNC = "PreSync"
    SYNC = "Sync"
    POST_SYNC = "PostSync"
    SYNC_FAIL = "SyncFail"
    PRE_DELETE = "PreDelete"
    POST_DELETE = "PostDelete"


class DeletePolicy(StrEnum):
    BEFORE_CREATION = "BeforeHookCreation"
    SUCCEEDED = "HookSucceeded"
    FAILED = "HookFailed"


_SKIP = "Skip"
_HOOK_TYPES = (*Phase, _SKIP)
_HELM_PHASES: dict[str, Phase | None] = {
    "pre-install": Phase.PRE_SYNC,
    "pre-upgrade": Phase.PRE_SYNC,
    "post-install": Phase.POST_SYNC,
    "post-upgrade": Phase.POST_SYNC,
    "pre-delete": Phase.PRE_DELETE,
    "post-delete": Phase.POST_DELETE,
    **dict.fromkeys(("crd-install", "pre-rollback", "post-rollback", "test", "test-success", "test-failure")),
}
_HELM_POLICIES = {
    "before-hook-creation": DeletePolicy.BEFORE_CREATION,
    "hook-succeeded": DeletePolicy.SUCCEEDED,
    "hook-failed": DeletePolicy.FAILED,
}
_POLICIES = {policy.value: policy for policy in DeletePolicy}
_DEFAULT_POLICIES = frozenset({DeletePolicy.BEFORE_CREATION})
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")
_RESOURCE_POLICY = "helm.sh/resource-policy"
_COMPARE_OPTIONS = (
    "IgnoreExtraneous",
    *(f"{name}={value}" for name in ("ServerSideDiff", "IncludeMutationWebhook") for value in ("true", "false")),
)
# Those that people write. Argo CD's other programs have more, so only a near miss is worth a warning.
_NAMES = """
    client-side-apply-migration-manager compare-options deletion-approved hook hook-delete-policy ignore-default-links
    ignore-healthcheck ignore-restart-policy manifest-generate-paths refresh skip-reconcile sync-options sync-wave
"""


@dataclass(frozen=True, slots=True)
class SyncAnnotations:
    hook: bool = False  # also for a hook that never runs, such as a Helm test or one of an unknown type
    phases: frozenset[Phase] = frozenset()
    skip: bool = False
    wave: int = 0
    delete_policies: frozenset[DeletePolicy] = _DEFAULT_POLICIES
    options: Options = NO_OPTIONS
    ignore_extraneous: bool = False
    ignore_health: bool = False
    helm_keep: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def ordinary(self) -> bool:
        """Whether the object is compared, applied and pruned."""
        return not self.hook and not self.skip


_PLAIN = SyncAnnotations()


def parse_annotations(annotations: object) -> SyncAnnotations:
    """Never fails: a value that makes no sense gives a warning."""
    if not isinstance(annotations, dict):
        return _PLAIN
    said = {
        name: str(value)
        for name, value in annotations.items()
        if name.startswith((ARGO, "helm.sh/")) and name != ARGO + "tracking-id" and value is not None
    }
    if not said:
        return _PLAIN
    warnings = list(annotation_warnings(said))
    hook, phases, skip = _hook_types(said, warnings)
    options = Options.parse(comma_list(said.get(ARGO + "sync-options")), of_app=False)
    return SyncAnnotations(
        hook=hook,
        phases=phases,
        skip=skip,
        wave=_wave(said, warnings),
        delete_policies=_delete_policies(said, warnings),
        options=options,
        ignore_extraneous="IgnoreExtraneous" in comma_list(said.get(ARGO + "compare-options")),
        ignore_health=said.get(ARGO + "ignore-healthcheck") == "true",
        helm_keep=_is_kept(said, warnings),
        warnings=(*warnings, *options.warnings),
    )


def annotation_warnings(annotations: Mapping[str, str]) -> Iterator[str]:
    """About misspelt names, booleans and compare options, on an object or on an Application."""
    for name in annotations:
        if name.startswith(ARGO) and (meant := _name_meant_by(name.removeprefix(ARGO))):
            yield f"the annotation {name} is not known (did you mean {meant}?)"
    for name in ("skip-reconcile", "ignore-default-links"):
        yield from bool_problems(annotations, ARGO + name)
    for name in ("ignore-healthcheck", "ignore-restart-policy"):
        yield from exact_bool_problems(annotations, ARGO + name)
    for option in comma_list(annotations.get(ARGO + "compare-options")):
        if option not in _COMPARE_OPTIONS:
            yield f"compare option {option!r} is not known (known: {', '.join(_COMPARE_OPTIONS)})"


@lru_cache(maxsize=256)
def _name_meant_by(name: str) -> str:
    guesses = get_close_matches(name.lower(), _NAMES.split(), 1, 0.8)
    return guesses[0] if guesses and guesses[0] != name else ""


def _is_kept(said: Mapping[str, str], warnings: list[str]) -> bool:
    policies = comma_list(said.get(_RESOURCE_POLICY))
    for policy in policies:
        if policy != "keep":
            effect = "to be safe it counts as keep" if policy.lower() == "keep" else "it is ignored"
            warnings.append(f"{_RESOURCE_POLICY} {policy!r} is not known; {effect}")
    return "keep" in map(str.lower, policies)


def _hook_types(said: Mapping[str, str], warnings: list[str]) -> tuple[bool, frozenset[Phase], bool]:
    helm = comma_list(said.get("helm.sh/hook"))
    phases = frozenset(phase for name in helm if (phase := _HELM_PHASES.get(name)))
    if ARGO + "hook" not in said:
        warnings.extend(f"Helm hook type {name!r} is not known" for name in helm if name not in _HELM_PHASES)
        return bool(helm) and helm != ["crd-install"], phases, False
    names = comma_list(said[ARGO + "hook"]) or [""]
    warnings.extend(
        f"hook type {name!r} is not known, so it does not run as that (known: {', '.join(_HOOK_TYPES)})"
        for name in names
        if name not in _HOOK_TYPES
    )
    if _SKIP in names:
        return False, frozenset(), True
    return True, frozenset(phase for phase in Phase if phase in names) or phases, False


def _wave(said: Mapping[str, str], warnings: list[str]) -> int:
    for name in (ARGO + "sync-wave", "helm.sh/hook-weight"):
        if name in said:
            if _WHOLE_NUMBER.fullmatch(said[name]):
                return int(said[name])
            warnings.append(f"{name} {said[name]!r} is not a whole number, and is ignored")
    return 0


def _delete_policies(said: Mapping[str, str], warnings: list[str]) -> frozenset[DeletePolicy]:
    policies = set()
    for name, known in ((ARGO + "hook-delete-policy", _POLICIES), ("helm.sh/hook-delete-policy", _HELM_POLICIES)):
        for value in comma_list(said.get(name)):
            if value in known:
                policies.add(known[value])
            else:
                warnings.append(f"{name} {value!r} is not known, and is ignored")
    return frozenset(policies) or _DEFAULT_POLICIES


def stamp(attempt: str, phase: Phase) -> str:
    """Marks a hook as belonging to one phase of one attempt."""
    return f"{attempt}/{phase}"
