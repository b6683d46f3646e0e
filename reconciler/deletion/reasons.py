"""Why an object is not deleted. Decisions and stored state go by the code; the sentence is only for people."""

from enum import StrEnum

import msgspec


class Code(StrEnum):
    # Evidence that is missing.
    UNCHECKED = "Unchecked"
    UNCONFIRMED = "Unconfirmed"
    UNKNOWN = "Unknown"
    # Ours.
    OTHER_APP = "OtherApp"
    UNTRACKED = "Untracked"
    HOOK_RUNNING = "HookRunning"
    # Not marked.
    MARKED = "Marked"
    CONFIRM = "Confirm"
    RELEASED = "Released"
    NO_RENDER = "NoRender"
    BROKEN_COMMIT = "BrokenCommit"
    UNREADABLE_HISTORY = "UnreadableHistory"
    PRUNE_DISABLED = "PruneDisabled"
    LONG_HISTORY = "LongHistory"
    CRD = "CustomResourceDefinition"
    # Still unwanted.
    WANTED = "Wanted"
    WANTED_BY = "WantedBy"
    PRUNING_OFF = "PruningOff"
    NEWEST_FAILS = "NewestRenderFails"
    OTHER_FAILS = "OtherAppFails"
    MAY_HAVE_MOVED = "MayHaveMoved"
    IN_USE = "InUse"
    APP_LEAVING = "AppLeaving"
    # Explained by Git.
    DISPROVED = "Disproved"
    RENDERS_DIFFER = "RendersDiffer"
    EMPTY = "Empty"
    EMPTY_SOURCE = "EmptySource"
    NO_BASELINE = "NoBaseline"
    BASELINE_FAILS = "BaselineFails"
    BASELINE_SHRANK = "BaselineShrank"
    PLUGIN_UNCHANGED = "PluginUnchanged"
    # No longer generated.
    STILL_GENERATED = "StillGenerated"
    SET_FAILS = "SetFails"
    SET_EMPTY = "SetEmpty"
    SET_SHRINK = "SetShrink"
    UNCREATED = "Uncreated"
    # Replacement first.
    REPLACEMENT = "Replacement"
    # Nothing taken along, data and size.
    TAKES = "Takes"
    UNLISTED = "Unlisted"
    DATA = "Data"
    SHRINK = "Shrink"
    MANY_APPS = "ManyApps"
    MORE = "More"


# These doubt the render itself, so they stop the whole sync.
RENDER_DOUBTS = frozenset(
    {
        Code.OTHER_FAILS,
        Code.RENDERS_DIFFER,
        Code.EMPTY,
        Code.EMPTY_SOURCE,
        Code.NO_BASELINE,
        Code.BASELINE_FAILS,
        Code.BASELINE_SHRANK,
        Code.PLUGIN_UNCHANGED,
    }
)
BROKEN_APP = frozenset({Code.OTHER_FAILS, Code.MAY_HAVE_MOVED})  # their first argument is that app
SIZE = frozenset({Code.SHRINK, Code.SET_SHRINK, Code.MANY_APPS})
# The baseline must not move past these until a person has answered.
UNSETTLED_HISTORY = frozenset({Code.CONFIRM, Code.UNREADABLE_HISTORY, Code.LONG_HISTORY})
IN_HISTORY = UNSETTLED_HISTORY | {Code.MARKED}  # for an object that has left Git, only the history shows these
SET_DOUBTS = frozenset({Code.STILL_GENERATED, Code.SET_FAILS, Code.SET_EMPTY, Code.UNCREATED})
GENERAL = RENDER_DOUBTS | SIZE | SET_DOUBTS | {Code.NO_RENDER, Code.BROKEN_COMMIT}  # not about one object

_SENTENCES = {
    Code.UNCHECKED: "it is being checked",
    Code.UNCONFIRMED: "it is being checked once more",
    Code.UNKNOWN: "{0}",
    Code.OTHER_APP: "it belongs to the app {0}",
    Code.UNTRACKED: "it is not this app's",
    Code.HOOK_RUNNING: "an earlier run of it has not finished",
    Code.MARKED: "it is marked {0}",
    Code.CONFIRM: "it has {0}=confirm",
    Code.RELEASED: "{0} chose to keep it",
    Code.NO_RENDER: "an outage may hide a commit that marks or moves objects: {0}",
    Code.BROKEN_COMMIT: "a commit that may mark or move objects does not render: {0}",
    Code.UNREADABLE_HISTORY: "its marks in Git are not known, since the history cannot be followed past {0}: {1}",
    Code.PRUNE_DISABLED: "Git marks it Prune=false, and a parent app may have pruned its app",
    Code.LONG_HISTORY: "its marks in Git are not known, since it is in none of the last {0} changes to the app",
    Code.CRD: "a CRD outlives its app",
    Code.WANTED: "the app still wants it",
    Code.WANTED_BY: "the app {0} wants it",
    Code.PRUNING_OFF: "pruning is off",
    Code.NEWEST_FAILS: "the newest revision may want it, and does not render: {0}",
    Code.OTHER_FAILS: "objects may have moved to the app {0}, which does not render: {1}",
    Code.MAY_HAVE_MOVED: "it may have moved to the app {0}, which does not render: {1}",
    Code.IN_USE: "the app {0} needs it for {1}",
    Code.APP_LEAVING: "the app {0}, which is being deleted, still uses it",
    Code.DISPROVED: "a second render has {0}, which the first lacked",
    Code.RENDERS_DIFFER: "two renders of the same revision have other objects",
    Code.EMPTY: "the render has no objects, and allowEmpty is not set",
    Code.EMPTY_SOURCE: "source {0} now renders no objects, and allowEmpty is not set",
    Code.NO_BASELINE: "no earlier revision is known that shows its removal from Git",
    Code.BASELINE_FAILS: "the last accepted revision ({0}) cannot be rendered again: {1}",
    Code.BASELINE_SHRANK: (
        "the last accepted revision ({0}) now renders only {1}, so the renderer or the API list changed, not Git"
    ),
    Code.PLUGIN_UNCHANGED: "the plugin's folder and parameters are the same as at the last accepted revision ({0})",
    Code.STILL_GENERATED: "the ApplicationSet {0} still generates the app",
    Code.SET_FAILS: "a generator of the ApplicationSet {0} gives no answer: {1}",
    Code.SET_EMPTY: "the ApplicationSet {0} generates no app at all",
    Code.SET_SHRINK: "the ApplicationSet would shrink from {0} apps to {1}",
    Code.UNCREATED: "the app {0}, which may be meant to take its place, has not been created: {1}",
    Code.REPLACEMENT: "{0} may not be accepted: {1}",
    Code.TAKES: "it would take along {0}, and {1}",
    Code.UNLISTED: "what would go with it cannot be listed: {0}",
    Code.DATA: "it holds data",
    Code.SHRINK: "the app would shrink from {0} objects to {1}",
    Code.MANY_APPS: "{0} apps would be deleted at once, with their objects",
    Code.MORE: "it would take along {0} more objects than can be listed",
}


class Reason(msgspec.Struct, frozen=True, omit_defaults=True):
    code: Code
    args: tuple[str, ...] = ()

    def __str__(self) -> str:
        return _SENTENCES[self.code].format(*self.args, "?", "?")  # stored state may have been edited


def because(code: Code, *args: object) -> Reason:
    return Reason(code, tuple(str(arg)[:300] for arg in args))
