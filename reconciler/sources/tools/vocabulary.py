"""What tools say of their own accord, and `masking` may therefore show.

`%s` is a name from the inputs, and `%d` a line number or an exit code. Put them only where a tool never prints a value.
"""

import re

_HELM = (
    *("execution error at", "parse error at", 'executing "%s" at', "at <%s", ".>:", "$>:", "error calling %s"),
    *("nil pointer evaluating", "interface {}", "interface {}.%s", "can't evaluate field %s in type"),
    *("range can't iterate over", "wrong type for value", "invalid value", "expected string", "expected integer"),
    *("got map[string]interface", "got []interface", "wrong number of args for %s", 'function "%s" not defined'),
    *('undefined variable "%s"', 'no template "%s" associated with template "gotpl"', "unexpected EOF"),
    *("unexpected {{end}}", "unexpected {{else}}", "unclosed action", "unterminated quoted string", "bad character"),
    *("missing value for", "incompatible types for comparison", "index out of range", "index of untyped nil"),
    *("len of nil pointer", "map has no entry for key", "YAML parse error on", "failed to parse"),
    *("failed parsing --set data", "cannot load", "Chart.yaml file is missing", "chart.metadata.%s is required"),
    *("chart requires kubeVersion", "which is incompatible with Kubernetes", "library charts are not installable"),
    *("invalid release name", "found in Chart.yaml, but missing in charts/ directory"),
    *("values don't meet the specifications of the schema(s) in the following chart(s): %s", "- at '%s':"),
    *("- at '':", "validation failed", "missing property '%s'", "missing properties '%s'"),
    *("additional properties '%s' not allowed", "value must be one of", "does not match pattern"),
    "- %s: Invalid type",
)
_KUSTOMIZE = (
    *("accumulating resources", "accumulating components", "accumulation err", "accumulating resources from"),
    *("merging resources from", "recursed accumulation of path", "evalsymlink failure on", ": lstat"),
    *("must build at directory", "not a valid directory", "file is not directory", "must resolve to a file"),
    "couldn't make target for path",
    "unable to find one of 'kustomization.yaml', 'kustomization.yml' or 'Kustomization' in directory",
    *("invalid Kustomization", "kustomization.yaml is empty", "security; file", "is not in or below"),
    *("cycle detected", "may not add resource with an already registered id"),
    *("no resource matches strategic merge patch", "no matches for Id", "failed to find unique target for patch"),
    *("trouble configuring builtin", "with config", "failed to get the patch file from path"),
    *("unable to parse SM or JSON patch from", "operation does not apply", "doc is missing path"),
    *("doc is missing key", "loading KV pairs", "env source files", "file sources", "literal sources"),
    *("expected key=value", "has invalid utf8 bytes", "is not a valid key name", "illegally repeats the key"),
    *("does not exist; cannot merge or replace", "behavior must be merge or replace"),
    *("missing metadata.name in object", "missing kind in object", "missing Resource metadata"),
    *("must specify --enable-helm", "external plugins disabled", "in File"),
)
_JSONNET = (
    *("RUNTIME ERROR", "Unknown variable", "Field does not exist: %s", "Undefined external variable: %s"),
    *("Missing argument: %s", "Expected a comma before next field", "Expected token", "Unexpected end of file"),
    *("Unexpected type", "Unterminated String", "Assertion failed", "Duplicate field", "Division by zero"),
    *("max stack frames exceeded", "object <anonymous>", "function <%s>", 'Field "%s"', "During evaluation"),
    *("During manifestation", ", imported in", "is not found", "leads outside the repository"),
)
_YAML = (
    *("error converting YAML to JSON", "error unmarshaling JSON", "while decoding JSON", "MalformedYAMLError: yaml"),
    *("yaml: line %d", "yaml: unmarshal errors: line %d", "json: cannot unmarshal", "into Go value of type"),
    *("into Go struct field", 'json: unknown field "%s"', "unknown anchor", "invalid map key"),
    *("mapping values are not allowed in this context", "block sequence entries are not allowed in this context"),
    *("did not find expected key", "did not find expected node content", "did not find expected ',' or ']'"),
    *("did not find expected ',' or '}'", "did not find expected '-' indicator", "could not find expected ':'"),
    *("found character that cannot start any token", "found a tab character that violates indentation"),
    *("found unexpected end of stream", "found unknown escape character"),
    'mapping key "%s" already defined at line %d',
)
_SYSTEM = (
    *("no such file or directory", "No such file or directory", "permission denied", "Permission denied"),
    *("is a directory", "not found", "is not set", "exit status %d", "Authentication failed"),
    *("Host key verification failed", "Could not resolve host", "could not read Username"),
    *("couldn't find remote ref", "failed to run", "unable to access", "connection refused", "no such host"),
    *("timed out", "certificate signed by unknown authority"),
)
_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_SCHEMA = tuple(f"got {given}, want {wanted}" for given in _TYPES for wanted in _TYPES)

PHRASES = (*_HELM, *_SCHEMA, *_KUSTOMIZE, *_JSONNET, *_YAML, *_SYSTEM)

_OTHER_WORDS = """
    after and argument bad base be before bool but can chart charts column command config dependency empty end exists
    fail false fatal float64 format function given got has int int64 length list loader many map maximum maxlength
    minimum minlength more must name namespace needs new nil only open path pipeline read referenced required set should
    simplehead slice syntax template than this too true unable undefined unsupported use util version warning was when
    without
"""
WORDS = frozenset(re.findall(r"[a-z0-9]+", re.sub("%[sd]", "", " ".join((*PHRASES, _OTHER_WORDS)).casefold())))
