"""The chart with which Helm evaluates many Go templates at once, and the reading of its output and errors.

Each template is a file. Each evaluation is one line of `results.yaml`, so that an error's line number says which one
failed. A result is written in Base64, since Helm trims its output and removes `<no value>` from it.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from reconciler.generators.go_syntax import Rewritten
from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj
from reconciler.sources.tools.own_chart import MAX_MEMORY, OwnChart

_HELPERS = files(__package__).joinpath("go_helpers.tpl").read_bytes()
_PREAMBLE = (
    '{{$d := mustFromJson .Values.data}}{{include "retype" (dict "data" $d "charts" .Subcharts)}}{{$p := $d.params}}'
)
_RESULT = re.compile(rb"^#=(.*)$", re.MULTILINE)
_NOT_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_FAILED_LINE = re.compile(r"go/templates/results\.yaml:(\d+)")
_PARSE_ERROR = re.compile(r"parse error at \(go/templates/_(\d+):\d+\): (.*)")
_WRAPPING = re.compile(r'.*executing "[^"]*" at <.*?>: |.*?execution error at \(.*?\): ')
_OWN_NAME = re.compile(r"go/templates/_\d+/")


class StringMap(dict[str, str]):
    """A parameter that is a map[string]string in Go, such as labels: `index` gives "" for a key that it lacks."""


class StringList(list[str]):
    """A parameter that is a []string in Go, such as a path's segments. Only `deepEqual` and `typeOf` can tell."""


class Evaluation(NamedTuple):
    params: int
    template: int
    is_check: bool = False  # gives the name of a template that this one affects, by changing the parameters


class Failure(NamedTuple):
    reason: str
    template: int | None = None
    evaluation: Evaluation | None = None


def template_name(template: int) -> str:
    return f"go/templates/_{template}"


def build_chart(templates: Sequence[Rewritten], params: Sequence[Obj], evaluations: Sequence[Evaluation]) -> OwnChart:
    positions = {index: position for position, index in enumerate(dict.fromkeys(each.params for each in evaluations))}
    charts: dict[tuple[tuple[str, str], ...], str] = {}
    typed = []
    reads = {path for template in templates for path in template.reads}

    @cache
    def is_read(path: tuple[str, ...]) -> bool:
        return any(read[: len(path)] == path[: len(read)] for read in reads)

    for index, position in positions.items():
        for path, value in _typed(params[index], ()):
            if is_read(path):  # a subchart for each map is the larger part of the cost
                chart = charts.setdefault(tuple(value.items()), f"m{len(charts)}") if isinstance(value, dict) else ""
                typed.append({"set": position, "path": path, "chart": chart})
    lines = [_line(each, positions[each.params], templates[each.template].mutates) for each in evaluations]
    texts = {
        "Chart.yaml": _metadata("go", {}),
        "templates/results.yaml": "\n".join((_PREAMBLE, *lines)),
        **{f"templates/_{index}": template.text for index, template in enumerate(templates)},
        **{f"charts/{name}/Chart.yaml": _metadata(name, dict(items)) for items, name in charts.items()},
    }
    data = {
        "params": [params[index] for index in positions],
        "typed": typed,
        "mutates": {template_name(index): template.mutates for index, template in enumerate(templates)},
    }
    encoded = {path: text.encode(errors="replace") for path, text in texts.items()}
    return OwnChart(encoded | {"templates/_helpers": _HELPERS}, json.dumps(data, allow_nan=False).encode())


def _typed(params: Obj, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], StringMap | StringList]]:
    for key, value in params.items():
        if isinstance(value, StringMap | StringList):
            yield (*path, key), value
        elif isinstance(value, dict):
            yield from _typed(value, (*path, key))


def _line(evaluation: Evaluation, position: int, mutates: bool) -> str:
    name, params = template_name(evaluation.template), f"(index $p {position})"
    if evaluation.is_check:
        call = f'"affected" (list "{name}" {params} $d.mutates)'
    else:
        call = f'"{name}" (deepCopy {params})' if mutates else f'"{name}" {params}'
    return f"#={{{{include {call}|b64enc}}}}"


def _metadata(name: str, annotations: Mapping[str, str]) -> str:
    """As JSON, which is ten times quicker to write than YAML."""
    text = json.dumps(
        {"apiVersion": "v2", "name": name, "version": "1.0.0", "annotations": annotations}, ensure_ascii=False
    )
    return _NOT_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def read_results(output: bytes, evaluations: Sequence[Evaluation]) -> dict[Evaluation, str]:
    results = _RESULT.findall(output)
    if len(results) != len(evaluations):
        raise RenderError(f"helm gave {len(results)} results for {len(evaluations)} templates")
    return {each: _text(base64.b64decode(result)) for each, result in zip(evaluations, results, strict=True)}


def _text(result: bytes) -> str:
    """`trunc` can split a character. Go's JSON has U+FFFD for each byte that is left of it."""
    return re.sub("[\udc80-\udcff]", "\ufffd", result.decode(errors="surrogateescape"))


def read_failure(message: str, evaluations: Sequence[Evaluation]) -> Failure:
    message = _OWN_NAME.sub("", message.removeprefix("helm template failed: "))
    if parsing := _PARSE_ERROR.match(message):
        return Failure(parsing[2], int(parsing[1]))
    # Go's collector can crash on an allocation that is refused, before anything says why.
    if message.startswith("SIGSEGV") or "out of memory" in message[:300] or "cannot allocate memory" in message[:300]:
        return Failure(f"the templates need more than the limit of {MAX_MEMORY >> 30} GiB of memory")
    line = _FAILED_LINE.search(message)
    if not line or not 0 <= (position := int(line[1]) - 2) < len(evaluations):
        return Failure(message)
    wrapping = _WRAPPING.match(message)
    return Failure(message[wrapping.end() if wrapping else 0 :], evaluations[position].template, evaluations[position])
