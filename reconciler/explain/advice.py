"""Words a finding's next step twice: with a command for a terminal, and with a button for the dashboard. Pure."""

import re

from msgspec.structs import replace

from reconciler.explain.results import Finding, NextAction
from reconciler.model.application import AppKey, command_for

# Stands for the finding's `action` in its next step. No name or message holds this character.
DO = "\0"
_LOGS = re.compile(r"\0\[(\S+) ([^\]]*)\]")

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


def logs_of(pod: str, flags: str) -> str:
    """Stands in a next step for the way to a Pod's logs."""
    return f"\0[{pod} {flags}]"


def worded(finding: Finding, app: AppKey) -> Finding:
    typed = _LOGS.sub(rf"`{command_for(app, 'logs')} pod/\1 \2`", finding.next_step)
    pressed = _LOGS.sub(r"the Logs of the Pod \1, under Resources in the Overview tab", finding.next_step)
    if action := finding.action if DO in typed else None:
        verb, command, button = _WORDS[action]
        typed, pressed = typed.replace(DO, command.format(command_for(app, verb))), pressed.replace(DO, button)
    return replace(finding, action=action, next_step=typed, dashboard_step=pressed if pressed != typed else "")
