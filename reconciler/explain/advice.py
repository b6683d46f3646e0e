"""Words a finding's next step twice: with a command for a terminal, and with a button for the dashboard. Pure."""

from msgspec.structs import replace

from reconciler.explain.results import Finding, NextAction
from reconciler.model.application import AppKey, command_for

# Stands for the finding's `action` in its next step. No name or message holds this character.
DO = "\0"

_WORDS: dict[NextAction, tuple[str, str, str]] = {
    "sync": ("sync", "run `{0}`", "press Sync"),
    "prune": ("sync", "run `{0} --prune`", "press Sync and tick Prune"),
    "refresh": ("refresh", "run `{0}`", "press Refresh"),
    "terminate": ("terminate", "run `{0}`", "press Terminate"),
    "approve": (
        "approve",
        "run `{0}`; `{0} --keep` releases the objects from the app instead",
        "press Review the deletions, where you can also keep the objects",
    ),
    "resume": ("resume", "run `{0}`", "press Resume"),
    "diff": ("diff", "run `{0}`", "open the Diff tab"),
    "get": ("get", "run `{0}`", "look under Resources in the Overview tab"),
}


def worded(finding: Finding, app: AppKey) -> Finding:
    step = finding.next_step
    if finding.action is None or DO not in step:
        return replace(finding, action=None)
    verb, command, button = _WORDS[finding.action]
    typed = command.format(command_for(app, verb))
    return replace(finding, next_step=step.replace(DO, typed), dashboard_step=step.replace(DO, button))
