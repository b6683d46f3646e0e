"""Random input for the parsers: they raise only their own errors, and agree with another implementation.

For a longer run with new input, set LOCKSTEP_FUZZ_EXAMPLES.
"""

import itertools
import json
import os
import re
from contextlib import suppress

import jq
import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from reconciler.diff import jqpaths
from reconciler.model import globs
from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.sources import semver
from reconciler.sources.git.clone import _parse_tree
from reconciler.sources.git.tree import Symlinks
from reconciler.sources.yamlread import Reader, YamlError, decode, line_start, read_documents
from reconciler.sources.yamlwrite import write_yaml
from reconciler.web import push

EXAMPLES = int(os.environ.get("LOCKSTEP_FUZZ_EXAMPLES", "0"))
fuzz = settings(
    max_examples=EXAMPLES or 60,
    derandomize=not EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def made_of(words, *more, size=10):
    return st.lists(st.sampled_from([*words.split(), *more]), max_size=size).map("".join)


def nested(leaves, keys):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=8
    )


def values(text):
    return [document.value for document in read_documents(text.encode(), "file")]


SCALARS = made_of("0 1 7 9 _ . - + e E x o b f : y no ~ .inf << = 9223372036854775808 1e308", size=5)
STRINGS = SCALARS | made_of("a # ' \" --- é \\", " ", "\n", "\t", "\r", "\x85", "\ufeff", "\u2028", "\0", size=5)
VALUES = nested(st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.just(0.5) | STRINGS, STRINGS)
YAML = made_of(
    "a 1 { } [ ] , \" ' &a *a << ? | > # % ! --- ... \\ud83d \\U00110000 1e999 NaN %FF",
    *("!!int ", "!!float ", "!!binary ", "!!merge ", "&a ", "*a ", ": ", "- ", " ", "\n", "\t", "\ufeff", "\0"),
    size=14,
)


@fuzz
@given(YAML, st.sampled_from(["utf-8", "utf-16"]), st.binary(max_size=2))
def test_any_text_is_json_data_or_an_error_with_a_line(text, encoding, tail):
    try:
        documents = read_documents(text.encode(encoding) + tail, "file")
    except YamlError as error:
        assert error.line >= 1
    else:
        assert json.loads(json.dumps(documents, allow_nan=False, ensure_ascii=False).encode()) == [
            *map(list, documents)
        ]


@fuzz
@given(VALUES)
def test_written_yaml_and_json_read_back_the_same(value):
    assert values(write_yaml([{"a": value}])) == values(json.dumps({"a": value})) == [{"a": value}]


@fuzz
@given(nested(st.just("a"), st.sampled_from("ab")), st.lists(st.integers(0, 9), max_size=4))
def test_aliases_expand_as_in_pyyaml(value, picks):
    parts = [[value]]
    for pick in picks:
        parts.append({"first": parts[pick % len(parts)], "last": parts[-1]})
    text = yaml.dump(parts, Dumper=yaml.CSafeDumper)
    assert values(text) == [yaml.load(text, yaml.CSafeLoader)]


@fuzz
@given(made_of('{ } [ ] , : "a" " 1 \\ // true', " ", "\n"))
def test_json_is_accepted_if_the_standard_library_accepts_it(text):
    expected = found = None
    with suppress(ValueError):
        expected = [json.loads(f"[{text}]")]
    with suppress(YamlError):
        found = [document.value for document in Reader().json(decode(f"[{text}]".encode()), "file")]
    assert found == expected or len(found) > 1


@fuzz
@given(st.lists(st.sampled_from([0, 1, 4094, 4095, 9000]), min_size=1, max_size=6), st.integers(0, 8))
def test_a_line_starts_where_splitting_puts_it(lengths, line):
    lines = ["a" * length + "\n" for length in lengths]
    assert line_start("".join(lines), line) == len("".join(lines[: max(line - 1, 0)]))


GLOB_STEPS = [("a", "a"), ("/", "/"), ("?", "[^/]"), ("*b", "[^/]*b"), ("**a", ".*a"), ("[!a]", "[^a]"), ("", "")]
GLOBS_AND_REGEXES = st.recursive(
    st.sampled_from(GLOB_STEPS),
    lambda inner: st.tuples(inner, inner, st.booleans()).map(
        lambda two: (
            ("{" + f"{two[0][0]},{two[1][0]}" + "}", f"(?:{two[0][1]}|{two[1][1]})")
            if two[2]
            else (two[0][0] + two[1][0], two[0][1] + two[1][1])
        )
    ),
    max_leaves=6,
)
PATHS = ["".join(letters) for size in range(5) for letters in itertools.product("ab/", repeat=size)]


@fuzz
@given(GLOBS_AND_REGEXES)
def test_a_glob_matches_what_its_regex_matches(pair):
    glob, regex = pair
    assert [path for path in PATHS if globs.matches(glob, path, separator="/")] == [
        path for path in PATHS if re.fullmatch(regex, path)
    ]


@fuzz
@given(made_of("a * ? [ ] ! - { } , \\"))
def test_any_text_is_a_glob_and_matches_itself_once_escaped(text):
    assert globs.matches(text, "a") in (True, False)
    assert globs.matches(re.sub(".", r"\\\g<0>", text), text)


@fuzz
@given(made_of("0 1 01 . x * v - + rc ^ ~ > < = != , || ² ٣ 18446744073709551616", " ", " - ", "\n"))
def test_any_text_is_a_version_a_range_or_neither(text):
    best = semver.highest(["0.1.0", "1.0.0-rc", "1.1.1", text], text)
    assert best is None or (semver.is_version(best) and (semver.is_range(text) or semver.is_version(text)))


JQ_STEPS = made_of(
    '.a .b .["a"] ."b" [] [0] .[1] ? [999999] ."\\n" ."é" ."\0" ."\ud800"',
    *(" | ", " | .", "|select(.a == 1)", '|select(has("a"))', '|select(.b | contains("a") or . != null)'),
    size=4,
)


@fuzz
@given(JQ_STEPS, nested(st.sampled_from([1, "a", None]), st.sampled_from("ab")))
@example('."\0"', 1)
@example('."\ud800"', 1)
def test_a_simple_jq_expression_selects_what_jq_finds(steps, value):
    expression, obj = ".a" + steps, {"a": value}
    if not jqpaths.runs_in_process(expression):
        return
    with suppress(InvalidSpecError):
        jqpaths.check(expression)
        found = [jq_get(obj, path) for path in jqpaths.selected_paths(expression, obj)]
        assert found == jq.compile(f"try ({expression})").input_value(obj).all()


def jq_get(value, path):
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


TREES = st.dictionaries(
    st.binary(min_size=1, max_size=4).map(lambda name: b"n" + name.translate(None, b"\0/")),
    st.tuples(st.sampled_from(["40000", "100644", "100755", "120000", "160000"]), st.binary(min_size=20, max_size=20)),
    min_size=1,
    max_size=3,
)


@fuzz
@given(TREES, st.integers(1, 20))
def test_a_git_tree_is_read_whole_or_refused(entries, cut):
    content = b"".join(b"%s %s\0%s" % (mode.encode(), name, oid) for name, (mode, oid) in entries.items())
    assert _parse_tree(content) == {os.fsdecode(name): (mode, oid.hex()) for name, (mode, oid) in entries.items()}
    for damaged in (content[:-cut], b"x" + content, content + b"0" * cut):
        with pytest.raises(RenderError, match="malformed tree"):
            _parse_tree(damaged)


@fuzz
@given(st.dictionaries(st.sampled_from(["a", "b", "d/a"]), made_of("a/ b/ d/ ../ ./", size=4).filter(bool)))
def test_symlinks_lead_where_the_system_takes_them(tmp_path_factory, targets):
    try:
        symlinks = Symlinks(targets)
    except RenderError:
        return
    root = tmp_path_factory.mktemp("links").resolve()
    (root / "d").mkdir()
    for path, target in targets.items():
        (root / path).symlink_to(target)
    for path in targets:
        if (end := symlinks.follow(path).end) is not None:
            assert str(root / end) == os.path.realpath(root / path)


URLS = made_of("https:// ssh:// git@ host ssh.dev.azure.com : / [ ] %ff v3 .git", size=5)
REFS = made_of("refs/ heads/ tags/ main 1.0.0", size=3)


@fuzz
@given(URLS, REFS, st.integers(0, 400), st.sampled_from([b"", b"null", b"[]", b"{}", b"\xff", b"\\ud800", b"[" * 5000]))
def test_a_webhook_body_is_a_push_or_a_value_error(url, ref, place, damage):
    repository = {"html_url": url, "links": {"clone": [{"href": url}]}}
    event = {
        "ref": ref,
        "object_kind": "push",
        "repository": repository,
        "eventType": "git.push",
        "push": {"changes": [{"new": {"name": ref}}]},
        "changes": [{"ref": {"id": ref}}],
        "resource": {"repository": {"remoteUrl": url}, "refUpdates": [{"name": ref}]},
    }
    body = json.dumps(event).encode()
    for read in (push.github_like, push.gitlab_system, push.bitbucket_cloud, push.bitbucket_server, push.azure_devops):
        try:
            pushed = read(body[:place] + damage + body[place:])
        except (ValueError, RecursionError):
            assert damage or not ref
            continue
        for revision in ("HEAD", "1.x", ref) if pushed else ():
            assert pushed.affects({"repoURL": url, "targetRevision": revision}) in (True, False)
