"""The real Helm is the oracle for version ranges."""

import itertools
import json
import random

from reconciler.sources.semver import highest

OPERATORS = ["", "=", "!=", ">", "<", ">=", "<=", "~", "~>", "^"]
BOUNDS = ["*", "0", "1", "0.0", "0.1", "1.1", "1.x", "0.0.x", "1.1.x", "0.0.0", "0.0.1", "0.1.1", "v1.1.1"]
BOUNDS += ["1.1.1-rc.1", "1.1-0", "1-0", "0.0.0-0", "1.x.1", "*-0"]
VERSIONS = [f"{a}.{b}.{c}{pre}" for a, b, c in itertools.product("012", "012", "01") for pre in ("", "-rc.1")]
TEMPLATE = """apiVersion: v1
kind: ConfigMap
metadata: {name: answers}
data:
{{- range $range := .Values.ranges }}
  {{ quote $range }}: "{{ range $.Values.versions }}{{ if semverCompare $range . }}{{ . }} {{ end }}{{ end }}"
{{- end }}
"""


async def test_a_range_takes_the_versions_that_helm_takes(binaries, repo):
    terms, pick = [operator + bound for operator in OPERATORS for bound in BOUNDS], random.Random(0).choice
    ranges = {*terms, *(pick(terms) + pick([" ", ", ", " || "]) + pick(terms) for _ in range(150))}
    ranges |= {f"{pick(BOUNDS)} - {pick(BOUNDS)}" for _ in range(30)}
    repo.write(
        {
            "app/Chart.yaml": "apiVersion: v2\nname: ranges\nversion: 1.0.0\n",
            "app/values.yaml": json.dumps({"ranges": sorted(ranges), "versions": VERSIONS}),
            "app/templates/answers.yaml": TEMPLATE,
        }
    )
    [answers] = await repo.render()
    ours = {text: "".join(f"{version} " for version in VERSIONS if highest([version], text)) for text in ranges}
    assert {text: set(ours[text].split()) ^ set(theirs.split()) for text, theirs in answers["data"].items()} == {
        text: set() for text in ranges
    }
