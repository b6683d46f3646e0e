"""What shadow mode finds. `-o json` prints these types as they are."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum

from reconciler.model.application import Part
from reconciler.model.conditions import some_of


class Verdict(StrEnum):
    DIFFERENT = "different"
    UNPROVEN = "unproven"  # nothing is known to differ, but some object would take a dry run to tell
    NOT_COMPARED = "not compared"  # Argo CD's status is not about what Lockstep sees
    SAME = "same"
    SKIPPED = "skipped"  # by both, on request


class Difference(Part, frozen=True):
    subject: str  # "app", or an object
    aspect: str  # sync, health, prune or source type
    argocd: str
    lockstep: str
    detail: str = ""

    def __str__(self) -> str:
        said = f"{self.aspect} of {self.subject}: Argo CD says {self.argocd}, Lockstep {self.lockstep}"
        return f"{said} ({self.detail})" if self.detail else said


class Unproven(Part, frozen=True):
    subject: str
    argocd: str
    fields: tuple[str, ...]  # those that seem to differ from Git; never their values

    def __str__(self) -> str:
        fields = f"seems to differ in {some_of(self.fields)}" if self.fields else "has no field that seems to differ"
        return f"{self.subject} {fields}; Argo CD says {self.argocd}"


class Remark(Part, frozen=True):
    """On a setting that is in use."""

    setting: str
    effect: str
    unsupported: bool = False  # something that works today would stop; otherwise it is only treated differently

    def __str__(self) -> str:
        return f"{'not supported' if self.unsupported else 'note'}: {self.setting}: {self.effect}"


class AppReport(Part, frozen=True):
    name: str
    verdict: Verdict
    reason: str = ""  # why it was not compared, or not in full
    sync: str = ""  # as Lockstep sees it
    health: str = ""
    differences: tuple[Difference, ...] = ()
    unproven: tuple[Unproven, ...] = ()
    would: tuple[str, ...] = ()
    settings: tuple[Remark, ...] = ()

    def lines(self) -> Iterator[str]:
        yield from filter(None, [self.reason])
        yield from map(str, self.differences)
        yield from (f"unproven: {each}" for each in self.unproven)
        yield from (f"would {each}" for each in self.would)
        yield from map(str, self.settings)


class Report(Part, frozen=True):
    apps: tuple[AppReport, ...]
    settings: tuple[Remark, ...]
    sets: tuple[AppReport, ...] = ()
    takes_sets: bool = False  # otherwise Argo CD's controller keeps them, and they leave the exit code alone

    @property
    def _counted(self) -> tuple[AppReport, ...]:
        return self.apps + self.sets * self.takes_sets

    @property
    def exit_code(self) -> int:
        """2 is left to wrong usage."""
        verdicts = {app.verdict for app in self._counted}
        if Verdict.DIFFERENT in verdicts or self._unsupported():
            return 1
        return 3 if not verdicts or verdicts & {Verdict.UNPROVEN, Verdict.NOT_COMPARED} else 0

    def _unsupported(self) -> int:
        remarks = (*self.settings, *(remark for app in self._counted for remark in app.settings))
        return sum(remark.unsupported for remark in remarks)

    def lines(self) -> Iterator[str]:
        """An app of which there is nothing to say is only counted."""
        for app in sorted(self.apps + self.sets, key=lambda app: (list(Verdict).index(app.verdict), app.name)):
            if details := list(app.lines()):
                yield from (f"{app.name}: {app.verdict}", *(f"  {line}" for line in details), "")
        if self.settings:
            yield from ("Settings", *(f"  {remark}" for remark in self.settings), "")
        if any(app.unproven for app in self.apps):
            yield "Unproven objects take a server-side dry run, for which Kubernetes asks the patch verb."
        if self.sets:
            aside = "" if self.takes_sets else " They count for the exit code only with --application-sets."
            yield f"ApplicationSets: {_tally(self.sets)}.{aside}"
        yield f"Apps: {_tally(self.apps)}. Settings that are not supported: {self._unsupported()}."


def _tally(reports: tuple[AppReport, ...]) -> str:
    counts = Counter(each.verdict for each in reports)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]) or "none"
