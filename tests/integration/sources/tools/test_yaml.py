"""The real kubectl is the oracle for what YAML means."""

import codecs
import itertools
import json
import random

import pytest

from reconciler.sources.yamlread import MAX_DEPTH, MAX_SIZE, YamlError, YamlLimitError, read_documents
from reconciler.sources.yamlwrite import write_yaml

HEAD = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: sample}\n"
WORDS = "y Y yes Yes YES yEs n N no NO on On oN off OFF true True TRUE tRue false null Null NULL nUll ~ = . + _ <<"
NUMBERS = """0 -0 +0 00 0644 -0644 0o644 0O17 08 09.5 0x1F 0X1f -0x1f 0x 0b101 -0b101 0b2 1_000 1__0 _1 1_ 0_7 0x_f +1
    1e3 1E3 1e+3 1e-3 1e 1.0 1.10 1. .5 -.5 +.5 .5e3 .5_0 ._5 1_0.5 -0.0 1e6 1e-7 123456789.123 1e18 1e19 1e21 1e400
    1234567890123456789.0 9223372036854775807 9223372036854775808 -9223372036854775808 -9223372036854775809
    18446744073709551615 18446744073709551616 0xFFFFFFFFFFFFFFFF 0x1FFFFFFFFFFFFFFFF 100000000000000000000000
    22:22 1:2:3 190:20:30.15 2001-12-14 2001-12-14T21:59:43.10Z 2001-1-1 1.2.3 500m 1Gi 12e03456 1234e5 0x1p3 inf NaN"""
SCALARS = [*WORDS.split(), *NUMBERS.split()]
TAGGED = [
    *("!!str 1", "!!str", "!!int '7'", "!!float 1", "!!float '1.5'", "!!bool 'yes'", "!!null ''", "!!binary aGk="),
    *("!custom 12", "! 12", "!!timestamp 2001-12-14", "!custom {a: 1}", "!!set {a, b}", "!!omap [a: 1]", "'yes'"),
]
STRUCTURES = [
    "spec:\n",
    "spec: {a: 1, a: 2}",
    "spec: {a: {x: 1}, a: {z: 2}}",
    "base: &b {a: 1, b: 2}\nspec: {<<: *b, a: 3}",
    "base: &b {a: 1, b: 2}\nspec: {a: 3, <<: *b}",
    "p: &p {a: 1}\nq: &q {a: 2, b: 2}\nspec: {<<: [*p, *q]}",
    "spec: {<<: {a: 1}, <<: {b: 2}}",
    "spec: {'<<': {a: 1}}",
    "p: &a 1\nq: &a 2\nspec: *a",
    "p: &a yes\nspec: {*a : 1}",
    "&k key: 1\nspec: *k",
    "spec: |\n  text",
    "spec: |+\n  text\n\n",
    "spec: >-\n  one\n  two\n\n  three",
    "spec: |\n  ---\n  a: b",
    'spec: "\\u00e9\\U0001F600\\x41\\t\\N"',
    "spec: é😀 # comment",
    "spec: a\n  b",
    "? spec\n: [a, {b: c}, d: e]",
    "spec:\t1",
    "spec: 1\n...",
]
REFUSED = [
    *("spec: .inf", "spec: .nan", "~: 1", "spec: {[a]: 1}", "spec: {{ a }}", "spec: *none", "spec: &a [*a]"),
    *("spec: {<<: 1}", "spec: !!int a", "spec: !!binary '*'", "spec:\n\ta: 1", "spec: 'a", "spec: a: b", "spec: \x01"),
]


def values(content):
    return [document.value for document in read_documents(content, "file.yaml")]


def exactly(value):
    """Tells 1 from 1.0 and from true, though not above 2^63, where only floats are left."""
    return json.dumps(json.loads(json.dumps(value), parse_int=_whole), sort_keys=True, indent=1)


def _whole(text):
    return int(text) if -(2**63) <= int(text) < 2**63 else float(text)


def test_values_mean_what_they_mean_to_kubectl(kubectl_reads):
    content = (HEAD + "".join(f"{json.dumps('is ' + text)}: {text}\n" for text in SCALARS + TAGGED)).encode()
    assert exactly(values(content)) == exactly(kubectl_reads(content))


def test_keys_mean_what_they_mean_to_kubectl(kubectl_reads):
    unfit = {"null", "Null", "NULL", "~", "<<", "9223372036854775808", "18446744073709551615", "0xFFFFFFFFFFFFFFFF"}
    keys = [text for text in SCALARS if text not in unfit]
    content = (HEAD + "".join(f"{json.dumps('is ' + text)}:\n  {text}: 1\n" for text in keys)).encode()
    assert exactly(values(content)) == exactly(kubectl_reads(content))


def test_structures_mean_what_they_mean_to_kubectl(kubectl_reads):
    content = "\n---\n".join(HEAD + text for text in STRUCTURES).encode()
    assert exactly(values(content)) == exactly(kubectl_reads(content))


@pytest.mark.parametrize("text", REFUSED)
def test_what_kubectl_refuses_is_an_error_with_its_line(kubectl_reads, text):
    content = (HEAD + text).encode()
    assert kubectl_reads(content) is None
    with pytest.raises(YamlError, match=r"^file\.yaml:[45]: "):
        values(content)


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "spec: |\n  no final newline",
        f"---\n# nothing\n---\n{HEAD}--- # comment\n{HEAD}---#comment\n{HEAD}---\nnull\n---\n",
        f"{HEAD}---\n\ufeff{HEAD}",
        '{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "s": "\\ud83d\\ude00 \\ud83d", "n": [1.0, 1e3]}',
        '{"apiVersion":"v1","kind":"A","metadata":{"name":"a"}}\n\t{"apiVersion":"v1","kind":"B","metadata":{}}',
        '{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}}\n---\n' + HEAD,
        "{apiVersion: v1, kind: A, metadata: {name: a}}",
    ],
)
def test_streams_are_split_as_kubectl_splits_them(kubectl_reads, text):
    assert exactly(values(text.encode())) == exactly(kubectl_reads(text.encode()))


def test_every_ordinary_encoding_and_line_end_reads_the_same(kubectl_reads):
    text = f"{HEAD}spec: |\n  é😀\n  two\n---\n{HEAD}"
    expected = kubectl_reads(codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"))
    assert expected[0]["spec"] == "é😀\ntwo\n"
    encodings = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    for encoding, line_end in itertools.product(encodings, ("\n", "\r\n", "\r")):
        assert values(text.replace("\n", line_end).encode(encoding)) == expected, (encoding, line_end)


def test_latin_1_passes_in_a_comment_and_is_refused_in_a_value():
    assert values("# café\na: b".encode("latin-1")) == [{"a": "b"}]
    with pytest.raises(YamlError, match=r"file\.yaml:2: .*UTF-8"):
        values("# café\na: café".encode("latin-1"))


@pytest.mark.parametrize("value", ["*hunter2", "!!int hunter2", "'hunter2", "{hunter2", '"\\hunter2"', "@hunter2"])
def test_an_error_never_quotes_a_value(value):
    with pytest.raises(YamlError) as caught:
        values(f"stringData:\n  password: {value}\n".encode())
    assert "unter2" not in str(caught.value)


def test_an_alias_is_a_copy():
    [document] = values(b"a: &a {x: [1]}\nb: *a")
    document["b"]["x"].append(2)
    assert document["a"] == {"x": [1]}


def _chain(template, length):
    return "a0: &a0 {k: text}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {template.replace('@', f'*a{n}')}\n" for n in range(length)
    )


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (_chain("[@, @, @, @, @, @, @, @, @]", 30), "aliases expanded, .* limit of 1,000,000 keys and values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100}]", "aliases expand to more than the limit of 8 MiB"),
        (_chain("[@]", 2 * MAX_DEPTH), "deeper than the limit of 200"),
        ("[" * 100_000, "deeper than the limit of 200"),
        ('{"a":' * 100_000, "deeper than the limit of 200"),
        ('{"a":' * 300 + "1" + "}" * 300, "deeper than the limit of 200"),
        ("#" * (MAX_SIZE + 1), "larger than the limit of 10 MiB"),
    ],
    ids=range(7),
)
def test_exploding_input_is_refused_at_a_stated_limit(text, limit):
    with pytest.raises(YamlLimitError, match=limit):
        values(text.encode())


def test_written_yaml_reads_back_the_same_through_kubectl(kubectl_reads):
    odd = [
        "",
        " a ",
        "a\n",
        "a\n\n",
        "\n a",
        "a \nb",
        "a\r\nb",
        "\x00\x7f\x85\u2028\ufeff",
        "é😀",
        "---\n...\n",
        "a: #b",
    ]
    strings = [*SCALARS, ".inf", *odd]
    spec = {"pairs": {text: text for text in strings}, "others": [1, -0.5, 1e21, 1e-7, 2**62, True, None, {}, []]}
    objects = [{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec, "z": "end\n\n"}] * 2
    content = write_yaml(objects).encode()
    assert exactly(kubectl_reads(content)) == exactly(values(content)) == exactly(objects)


def test_random_scalars_mean_what_they_mean_to_kubectl(kubectl_reads):
    pieces, chance = [*"00179__..-+eExXoObBf", "10", "e1", "9223372036854775807"], random.Random(0)
    texts = {"".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(3000)} - {"-"}
    content = (HEAD + "".join(f"is {text}: {text}\n" for text in sorted(texts))).encode()
    [ours], [theirs] = json.loads(exactly(values(content))), json.loads(exactly(kubectl_reads(content)))
    assert {key: (value, theirs[key]) for key, value in ours.items() if repr(value) != repr(theirs[key])} == {}
