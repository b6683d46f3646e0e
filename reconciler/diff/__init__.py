"""Whether a live object is what Git asks for, and how it differs."""

from reconciler.diff.differences import Change, changes, differs, fingerprint
from reconciler.diff.ignore import IgnoreRules, respect_ignored
from reconciler.diff.manifest import normalize
from reconciler.diff.masking import mask_secret_values
from reconciler.diff.proof import proven_in_sync
from reconciler.diff.settings import DiffSettings

__all__ = [
    "Change",
    "DiffSettings",
    "IgnoreRules",
    "changes",
    "differs",
    "fingerprint",
    "mask_secret_values",
    "normalize",
    "proven_in_sync",
    "respect_ignored",
]
