"""Expands the templates of an ApplicationSet, in the flat syntax or in Go's.

Every string is a template of its own. Those that only insert parameters are filled in here, and Helm evaluates the
rest in one run. The answer is complete or it is an error, so no Application is deleted for want of a result.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from anyio import to_thread

from reconciler.generators.go_chart import (
    Evaluation,
    StringList,
    StringMap,
    build_chart,
    read_failure,
    read_results,
    template_name,
)
from reconciler.generators.go_syntax import MISSING, GoSyntaxError, MissingKey, Rewritten, rewrite
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import Obj
from reconciler.sources.options import MIB
from reconciler.sources.process import DeadlineError, OutputLimitError
from reconciler.sources.renderer import Renderer
from reconciler.sources.tools.toolbox import ToolError

__all__ = ["StringList", "StringMap", "Syntax", "TemplateError", "expand", "expand_known"]

MAX_OUTPUT = 64 * MIB  # characters in all results together
MAX_NODES = 5_000_000  # values and tags in the template, times the parameter sets
_BATCH = 25_000  # evaluations in one run, to stay within Helm's memory and its 5 MiB for a file
_MAX_RETRIES = 100
_OPTIONS: dict[str, MissingKey] = {
    "missingkey=default": "invalid",
    "missingkey=invalid": "invalid",
    "missingkey=zero": "zero",
    "missingkey=error": "error",
}
_ONLY_FIELD = re.compile(r"[ \t\r\n]*((?:\.[A-Za-z_]\w*)+)[ \t\r\n]*", re.ASCII)
_MISSING_KEY = ("map has no entry for key", "can't evaluate field")

_Path = tuple[str | int, ...]


class TemplateError(LockstepError):
    """A template cannot be expanded."""


@dataclass(frozen=True)
class Syntax:
    go: bool = False  # goTemplate
    options: tuple[str, ...] = ()  # goTemplateOptions


async def expand(renderer: Renderer, value: Any, params: Sequence[Obj], syntax: Syntax) -> list[Any]:
    """For each parameter set, `value` with its strings and keys expanded. As in Argo CD, maps lose their nulls.

    Raises TemplateError, RepositoryUnavailableError for what may pass, and RenderError if Helm cannot be run.
    """
    return await _Expansion(params, syntax, only_known=False).run(renderer, value)


async def expand_known(renderer: Renderer, value: Any, params: Sequence[Obj], syntax: Syntax) -> list[Any]:
    """For the `values` of a matrix's second generator. Keys, and strings that read a missing key, stay as they are."""
    return await _Expansion(params, syntax, only_known=True).run(renderer, value)


@dataclass(frozen=True, eq=False)
class _Template:
    number: int
    path: _Path
    text: str
    parts: list[str] | None  # text and tags in turn; None if it needs Helm


@dataclass
class _Expansion:
    params: Sequence[Obj]
    syntax: Syntax
    only_known: bool
    templates: list[_Template] = field(default_factory=list)
    rewritten: list[Rewritten] = field(default_factory=list)
    results: dict[Evaluation, str] = field(default_factory=dict)
    nodes: int = 0
    size: int = 0

    async def run(self, renderer: Renderer, value: Any) -> list[Any]:
        if not self.params:
            return []
        try:
            tree, pending = await to_thread.run_sync(self._start, value)
            for start in range(0, len(pending), _BATCH):
                await self._evaluate(renderer, pending[start : start + _BATCH])
            return await to_thread.run_sync(lambda: [self._fill(tree, index) for index in range(len(self.params))])
        except RecursionError:
            raise TemplateError("the template or its parameters are nested too deeply") from None

    def _start(self, value: Any) -> tuple[Any, list[Evaluation]]:
        """The value with a `_Template` for each string that has tags, and what is left for Helm to do."""
        tree = self._parse(value, ())
        if self.syntax.go:
            missing_key = self._missing_key()
            self.rewritten = [self._rewrite(template, missing_key) for template in self.templates]
        # Argo CD expands the patch last, so what that changes affects nothing.
        mutating = [
            template.number
            for template, rewritten in zip(self.templates, self.rewritten, strict=False)
            if rewritten.mutates and template.path != ("templatePatch",)
        ]
        pending = []
        for index, params in enumerate(self.params):
            for template in self.templates:
                if (pieces := self._substitute(template, params)) is None:
                    pending.append(Evaluation(index, template.number))
                else:
                    self._count(sum(map(len, pieces)))
                    self.results[Evaluation(index, template.number)] = "".join(pieces)
            if len(self.templates) > 1:
                pending += [Evaluation(index, number, is_check=True) for number in mutating]
        return tree, pending

    def _parse(self, value: Any, path: _Path) -> Any:
        self.nodes += 1 + (value.count("{{") if isinstance(value, str) else 0)
        if self.nodes * len(self.params) > MAX_NODES:
            raise TemplateError(f"the template's values and tags, times the parameter sets, exceed {MAX_NODES:,}")
        if isinstance(value, dict):
            return {
                key if self.only_known else self._parse(key, (*path, key)): self._parse(item, (*path, key))
                for key, item in value.items()
                if item is not None
            }
        if isinstance(value, list):
            return [self._parse(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or not ("{{" in value if self.syntax.go else _has_flat_tag(value)):
            return value
        parts = _split(value)
        if parts is None and not self.syntax.go:
            raise TemplateError(f"{_place(path)}: a {{{{ has no }}}}")
        if parts and self.syntax.go:
            fields = [_ONLY_FIELD.fullmatch(tag) for tag in parts[1::2]]
            parts[1::2] = [found[1] if found else "" for found in fields]
            parts = parts if all(fields) else None
        self.templates.append(_Template(len(self.templates), path, value, parts))
        return self.templates[-1]

    def _missing_key(self) -> MissingKey:
        for option in self.syntax.options:
            if option not in _OPTIONS:
                raise TemplateError(f"goTemplateOptions has {option[:100]!r}; use one of {', '.join(_OPTIONS)}")
        if self.only_known:
            return "mark"
        return _OPTIONS[self.syntax.options[-1]] if self.syntax.options else "invalid"

    def _rewrite(self, template: _Template, missing_key: MissingKey) -> Rewritten:
        try:
            return rewrite(template.text, f"{template_name(template.number)}/", missing_key)
        except GoSyntaxError as error:
            raise TemplateError(f"{_place(template.path)}: {error}") from None

    def _substitute(self, template: _Template, params: Obj) -> list[str] | None:
        if template.parts is None:
            return None
        pieces = list(template.parts)
        for position in range(1, len(pieces), 2):
            tag = pieces[position]
            value: Any = params
            if self.syntax.go:
                for key in tag.split(".")[1:]:
                    if self.only_known and isinstance(value, dict) and key not in value:
                        return [template.text]
                    value = value.get(key) if isinstance(value, dict) else None
                if not isinstance(value, str):
                    return None
            else:
                value = params.get(tag.strip()) if tag.strip() else None
            pieces[position] = value if isinstance(value, str) else "{{" + tag + "}}"
        return pieces

    async def _evaluate(self, renderer: Renderer, evaluations: list[Evaluation]) -> None:
        """Go cannot go on after an error, so a missing key that no mark caught costs another run."""
        for _ in range(_MAX_RETRIES):
            try:
                return await self._run_helm(renderer, evaluations)
            except ToolError as error:
                reason, number, failed = read_failure(str(error), evaluations)
            if not (self.only_known and failed and not failed.is_check and any(m in reason for m in _MISSING_KEY)):
                raise self._error(reason, number, failed and failed.params)
            self.results[failed] = self.templates[failed.template].text
            evaluations = [each for each in evaluations if each[:2] != failed[:2]]
        raise self._error(f"{reason}; so it is for over {_MAX_RETRIES} parameter sets. Test with `hasKey`", number)

    async def _run_helm(self, renderer: Renderer, evaluations: list[Evaluation]) -> None:
        if not evaluations:
            return
        try:
            chart = await to_thread.run_sync(build_chart, self.rewritten, self.params, evaluations)
        except (TypeError, ValueError) as error:
            raise TemplateError(f"a parameter is not JSON: {error}") from None
        try:
            output = await renderer.template_chart(chart)
        except DeadlineError as error:
            raise RepositoryUnavailableError(f"the Go templates took too long: {error}") from None
        except OutputLimitError as error:
            raise TemplateError(f"the Go templates give too much: {error}") from None
        await to_thread.run_sync(self._record, output, evaluations)

    def _record(self, output: bytes, evaluations: list[Evaluation]) -> None:
        for evaluation, result in read_results(output, evaluations).items():
            if evaluation.is_check and result:
                other = next(each for each in self.templates if template_name(each.number) == result)
                reason = f"changes a parameter that {_place(other.path)} reads; change a `deepCopy` of it instead"
                raise self._error(reason, evaluation.template, evaluation.params)
            self._count(len(result))
            is_missing = self.only_known and result.endswith(MISSING)
            self.results[evaluation] = self.templates[evaluation.template].text if is_missing else result

    def _count(self, size: int) -> None:
        self.size += size
        if self.size > MAX_OUTPUT:
            raise TemplateError(f"the templates give more than the limit of {MAX_OUTPUT // MIB} MiB")

    def _fill(self, tree: Any, index: int) -> Any:
        if isinstance(tree, _Template):
            return self.results[Evaluation(index, tree.number)]
        if isinstance(tree, list):
            return [self._fill(item, index) for item in tree]
        if not isinstance(tree, dict):
            return tree
        filled: Obj = {}
        for key, item in tree.items():
            name, value = self._fill(key, index), self._fill(item, index)
            if filled.setdefault(name, value) != value:  # Argo CD would pick one at random
                culprit = next(each for each in tree if isinstance(each, _Template) and self._fill(each, index) == name)
                raise self._error(f"gives the key {name[:100]!r}, which has another value", culprit.number, index)
        return filled

    def _error(self, reason: str, template: int | None, params: int | None = None) -> TemplateError:
        place = "" if template is None else f"{_place(self.templates[template].path)}: "
        which = "" if params is None else f" (parameter set {params + 1} of {len(self.params)})"
        return TemplateError(place + reason + which)


def _has_flat_tag(text: str) -> bool:
    return any("}}" in line.partition("{{")[2] for line in text.split("\n"))


def _split(text: str) -> list[str] | None:
    """Text and tags in turn, or None if a tag is not closed."""
    parts, at = [], 0
    while (start := text.find("{{", at)) >= 0:
        if (end := text.find("}}", start + 2)) < 0:
            return None
        parts += [text[at:start], text[start + 2 : end]]
        at = end + 2
    return [*parts, text[at:]]


def _place(path: _Path) -> str:
    steps = (f".{step}" if str(step).isidentifier() else f"[{json.dumps(step)[:100]}]" for step in path)
    return "".join(steps).removeprefix(".") or "the template"
