"""Rewrites a Go template so that Helm evaluates it as Argo CD would.

Both use text/template and Sprig, but Helm has other functions besides, always runs with `missingkey=zero`, and keeps
all named templates in one namespace. Only the actions are read here; what they mean is left to Go. The named templates
that the result includes are in `go_helpers.tpl`.
"""

import json
import re
from dataclasses import dataclass
from typing import Literal

# `mark` is `error`, except that where it can, the template ends its output with MISSING instead of failing.
MissingKey = Literal["invalid", "zero", "error", "mark"]
MISSING = "\0missing key\0"

# Go's and Sprig 3.3's. Helm's own are left out, and so are the three that read the environment.
_FUNCTIONS = frozenset(
    """and call eq ge gt html index js le len lt ne not or print printf println urlquery
    abbrev abbrevboth add add1 add1f addf adler32sum ago all any append atoi b32dec b32enc b64dec b64enc base bcrypt
    biggest buildCustomCert camelcase cat ceil chunk clean coalesce compact concat contains date dateInZone dateModify
    date_in_zone date_modify decryptAES deepCopy deepEqual default derivePassword dict dig dir div divf duration
    durationRound empty encryptAES ext fail first float64 floor genCA genCAWithKey genPrivateKey genSelfSignedCert
    genSelfSignedCertWithKey genSignedCert genSignedCertWithKey get has hasKey hasPrefix hasSuffix hello htmlDate
    htmlDateInZone htpasswd indent initial initials int int64 isAbs join kebabcase keys kindIs kindOf last list lower
    max maxf merge mergeOverwrite min minf mod mul mulf mustAppend mustChunk mustCompact mustDateModify mustDeepCopy
    mustFirst mustFromJson mustHas mustInitial mustLast mustMerge mustMergeOverwrite mustPrepend mustPush
    mustRegexFind mustRegexFindAll mustRegexMatch mustRegexReplaceAll mustRegexReplaceAllLiteral mustRegexSplit
    mustRest mustReverse mustSlice mustToDate mustToJson mustToPrettyJson mustToRawJson mustUniq mustWithout
    must_date_modify nindent nospace now omit osBase osClean osDir osExt osIsAbs pick pluck plural prepend push quote
    randAlpha randAlphaNum randAscii randBytes randInt randNumeric regexFind regexFindAll regexMatch regexQuoteMeta
    regexReplaceAll regexReplaceAllLiteral regexSplit repeat replace rest reverse round semver semverCompare seq set
    sha1sum sha256sum sha512sum shuffle slice snakecase sortAlpha split splitList splitn squote sub subf substr
    swapcase ternary title toDate toDecimal toJson toPrettyJson toRawJson toString toStrings trim trimAll trimPrefix
    trimSuffix trimall trunc tuple typeIs typeIsLike typeOf uniq unixEpoch unset until untilStep untitle upper urlJoin
    urlParse uuidv4 values without wrap wrapWith""".split()  # noqa: SIM905
)
# What takes the place of a function that Helm lacks or has changed. The call's arguments go in the gap.
_REPLACED = {
    "normalize": 'list {} | include "normalize"',
    "slugify": 'list {} | include "slugify"',
    "toYaml": 'toYaml {} | required "error calling toYaml: the value cannot be written as YAML"',
    "fromYaml": 'list {} | include "fromYaml" | fromYaml',
    "fromYamlArray": 'list {} | include "fromYamlArray" | fromYamlArray',
    "fromJson": 'list {} | include "fromJson" | mustFromJson',
}
_MUTATING = frozenset({"set", "unset", "merge", "mergeOverwrite", "mustMerge", "mustMergeOverwrite", "sortAlpha"})
_MAX_DEPTH = 100

_FIELDS = re.compile(r"(?:\.(?![0-9])\w+)+")
_OPEN = re.compile(r"\{\{(-[ \t\r\n])?")
_CLOSE = re.compile(r"[ \t\r\n]-\}\}|\}\}")
_SPACE = re.compile(r"(?:[ \t\r\n](?!-\}\}))*")
_KEYWORD = re.compile(r"(?:if|with|range|define|block|template|else|end|break|continue)\b")
_BRANCH = re.compile(r"(?:if|with)\b")
_DECLARATION = re.compile(r"\$\w*(?:[ \t\r\n]*,[ \t\r\n]*\$\w*)?[ \t\r\n]*:?=")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"|`[^`]*`')
_CONSTANT = re.compile(
    rf"{_STRING.pattern}|'(?:[^'\\\n]|\\.)*'|(?:true|false|nil)\b|[+-]?\.?[0-9](?:[\w.]|(?<=[eEpP])[+-])*|\.(?!\w)"
)
_VARIABLE = re.compile(r"\$\w*")
_WORD = re.compile(r"\w+")


class GoSyntaxError(ValueError):
    pass


@dataclass(frozen=True)
class Rewritten:
    text: str
    mutates: bool  # it may change the parameters
    reads: frozenset[tuple[str, ...]]  # it sees no parameters but those at and below these paths


def rewrite(text: str, prefix: str, missing_key: MissingKey) -> Rewritten:
    """`prefix` goes before the names of the templates that `text` defines and calls."""
    return _Rewriter(text, prefix, missing_key).run()


class _Rewriter:
    def __init__(self, text: str, prefix: str, missing_key: MissingKey) -> None:
        self._text, self._prefix, self._missing_key = text, prefix, missing_key
        self._at = 0
        self._blocks: list[str] = []  # the keywords that await their `end`
        self._functions: set[str] = set()
        self._reads: set[tuple[str, ...]] = set()
        self._dot_is_root = True
        self._lookups: list[str] = []  # the fields that the present action is sure to read
        self._short_circuits = 0  # how many `and`s and `or`s may skip the present operand
        self._depth = 0
        # A mark leaves the template by a `break`, and nothing can be defined inside the loop that this needs.
        self._marks = missing_key == "mark" and "define" not in text

    def run(self) -> Rewritten:
        parts = []
        while (start := self._text.find("{{", self._at)) >= 0:
            parts.append(self._text[self._at : start])
            self._at = start
            parts.append(self._action())
        if self._blocks:
            raise GoSyntaxError("unexpected EOF: an {{end}} is missing")
        body = "".join(parts) + self._text[self._at :]
        if self._marks:
            body = "{{range list .}}" + _closable(body) + "{{end}}"
        # Helm would drop a byte order mark at the start of a file.
        return Rewritten('{{""}}' + body, not _MUTATING.isdisjoint(self._functions), frozenset(self._reads))

    def _action(self) -> str:
        start, opening = self._at, self._take(_OPEN)
        if self._text.startswith("/*", self._at):
            end = self._text.find("*/", self._at + 2)
            if end < 0:
                raise GoSyntaxError("unclosed comment")
            self._at = end + 2
            self._expect(_CLOSE)
            return self._text[start : self._at]
        self._lookups = []
        can_leave = self._marks and {"if", "with"}.issuperset(self._blocks)
        self._take(_SPACE)
        keyword = self._take(_KEYWORD)
        action = f"{opening} {keyword} {self._after(keyword)} "
        self._take(_SPACE)
        closing = self._expect(_CLOSE)
        action += "\n" * (self._text.count("\n", start, self._at) - (action + closing).count("\n"))  # for line numbers
        if can_leave and keyword != "else":
            trim = "- " * (opening != "{{")
            mark = "{{" + json.dumps(MISSING) + "}}{{break}}{{end}}"
            guards = ("{{" + f'{trim}if not (include "has" (list {lookup}))' + "}}" + mark for lookup in self._lookups)
            action = "".join(guards) + action
        return action + closing

    def _after(self, keyword: str) -> str:
        # An `else` has the outer dot again.
        around = self._blocks[:-1] if keyword == "else" else self._blocks
        self._dot_is_root = {"with", "range"}.isdisjoint(around)
        self._nest(keyword)
        self._take(_SPACE)
        if keyword in ("end", "break", "continue"):
            return ""
        if keyword == "else":
            return (branch := self._take(_BRANCH)) and f"{branch} {self._pipeline()}"
        if keyword in ("define", "block", "template"):
            name = self._expect(_STRING)
            if name[1:-1] == "base":  # Argo CD's name for the whole string
                raise GoSyntaxError('the template name "base" is reserved')
            return f"{name[0]}{self._prefix}{name[1:]} {self._pipeline()}"
        return self._pipeline()

    def _nest(self, keyword: str) -> None:
        if keyword in ("else", "end") and not self._blocks:
            raise GoSyntaxError(f"unexpected {{{{{keyword}}}}}")
        if keyword in ("break", "continue") and "range" not in self._blocks:
            raise GoSyntaxError(f"{{{{{keyword}}}}} outside {{{{range}}}}")
        if keyword == "end":
            self._blocks.pop()
        elif keyword == "else":
            self._blocks[-1] = "range's else" if self._blocks[-1].startswith("range") else "if"
        elif keyword in ("if", "with", "range", "define", "block"):
            self._blocks.append(keyword)
            if len(self._blocks) > _MAX_DEPTH:
                raise GoSyntaxError(f"blocks are nested more than {_MAX_DEPTH} deep")

    def _pipeline(self) -> str:
        self._take(_SPACE)
        declaration, commands = self._take(_DECLARATION), list[str]()
        while not self._ends(")"):
            commands.append(self._command(is_piped=bool(commands)))
            self._at += self._text.startswith("|", self._at)
        return f"{declaration} {' | '.join(commands)}"

    def _command(self, is_piped: bool) -> str:
        function = "" if _CONSTANT.match(self._text, self._at) else self._peek_function()
        if function:
            self._at += len(function)
            self._separated()
        first = function or self._operand(is_first=True, is_piped=is_piped)
        arguments, short_circuits = [], self._short_circuits
        while not self._ends("|", ")"):
            arguments.append(self._operand())
            self._short_circuits += function in ("and", "or")
        self._short_circuits = short_circuits
        return self._call(function, " ".join(arguments)) if function else " ".join((first, *arguments))

    def _peek_function(self) -> str:
        word = _WORD.match(self._text, self._at)
        return word[0] if word and not _FIELDS.match(self._text, word.end()) else ""

    def _call(self, function: str, arguments: str = "") -> str:
        if function in _REPLACED:
            return _REPLACED[function].format(arguments)
        if function not in _FUNCTIONS:
            raise GoSyntaxError(f'function "{function[:100]}" not defined')
        self._functions.add(function)
        return f"{function} {arguments}"

    def _operand(self, is_first: bool = False, is_piped: bool = False) -> str:
        if constant := self._take(_CONSTANT):
            self._separated()
            if constant == "." and self._dot_is_root:
                self._reads.add(())
            return constant
        receiver = "" if _FIELDS.match(self._text, self._at) else self._receiver()
        fields = self._take(_FIELDS)
        self._separated()
        if receiver == "$" or (not receiver and self._dot_is_root):
            self._reads.add(tuple(fields.split(".")[1:]))
        is_method_call = is_piped or (is_first and not self._ends("|", ")"))
        if not fields or is_method_call or self._missing_key == "zero":
            return receiver + fields
        return self._lookup(receiver, fields)

    def _receiver(self) -> str:
        if variable := self._take(_VARIABLE):
            return variable
        if not self._text.startswith("(", self._at):
            return f"({self._call(self._expect(_WORD))})"
        self._at += 1
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise GoSyntaxError(f"parentheses are nested more than {_MAX_DEPTH} deep")
        pipeline = self._pipeline()
        if not self._text.startswith(")", self._at):
            raise GoSyntaxError("unclosed left paren")
        self._at += 1
        self._depth -= 1
        return f"({pipeline})"

    def _lookup(self, receiver: str, fields: str) -> str:
        """A value that is not empty is the same under every `missingkey`, and needs no costly look at the keys."""
        keys = fields.split(".")[1:]
        if len(keys) > _MAX_DEPTH:
            raise GoSyntaxError(f"a chain has more than {_MAX_DEPTH} fields")
        quick = receiver
        if receiver.startswith("("):  # which must be evaluated only once
            receiver, quick = "$lockstep_receiver", f"($lockstep_receiver := {receiver})"
        for key in keys:
            quick = f"({quick}.{key})"
        arguments = " ".join((receiver or ".", *(f'"{key}"' for key in keys)))
        if receiver in ("", "$") and not self._short_circuits:
            self._lookups.append(arguments)
        check = "has" if self._missing_key == "invalid" else "mustHave"
        return f'(or {quick} (and (include "{check}" (list {arguments}) | default nil) {receiver}{fields}))'

    def _ends(self, *others: str) -> bool:
        self._take(_SPACE)
        return bool(_CLOSE.match(self._text, self._at)) or self._text.startswith(others, self._at)

    def _separated(self) -> None:
        if not self._text.startswith((" ", "\t", "\r", "\n", "|", ")", "}}"), self._at):
            raise self._unexpected()

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _expect(self, pattern: re.Pattern[str]) -> str:
        if not (found := self._take(pattern)):
            raise self._unexpected()
        return found

    def _unexpected(self) -> GoSyntaxError:
        rest = self._text[self._at : self._at + 20]
        if rest.startswith("-") and self._text[self._at - 1].isalnum():
            return GoSyntaxError("bad character '-'; read such a key with `index`")
        return GoSyntaxError(f"unexpected {rest!r} in an action" if rest else "unclosed action")


def _closable(body: str) -> str:
    """A brace at the end would join the braces of the next action."""
    return body[:-1] + '{{"{"}}' if body.endswith("{") else body
