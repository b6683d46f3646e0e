"""A Git server on loopback, and a quick way to commit to its repositories."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import yaml

from reconciler.model.objects import Obj
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.processes import LOOPBACK, Component, Workspace, failure_of, python_module, serves

DEFAULT_BRANCH = "main"
WEBHOOK_FILE = "webhook-url"
_AUTHOR = {"NAME": "Lockstep sandbox", "EMAIL": "sandbox@localhost"}


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Executable:
    text: str


@dataclass(frozen=True)
class Gitlink:
    """The pointer of a submodule."""

    commit: str


# Objects are written as YAML documents. None deletes a file or a folder.
Content: TypeAlias = str | bytes | Obj | Sequence[Obj] | Symlink | Executable | Gitlink | None


class _Dumper(yaml.CSafeDumper):
    """Also quotes the strings that kubectl, unlike PyYAML, would read as booleans or numbers."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"^[yYnN]$"), list("yYnN"))
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+.\d][\w.+-]*$"), list("-+.0123456789"))


def git_environment() -> dict[str, str]:
    """Keeps the user's Git settings, hooks and current repository out."""
    kept = {name: value for name, value in os.environ.items() if name == "GIT_EXEC_PATH" or not name.startswith("GIT_")}
    identity = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _AUTHOR.items()}
    return kept | identity | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def run_git(*arguments: str, stdin: bytes = b"") -> str:
    try:
        # In its own session, or Ctrl-C would reach it too and look like its failure.
        result = subprocess.run(
            ["git", *arguments], input=stdin, capture_output=True, env=git_environment(), start_new_session=True
        )
    except FileNotFoundError as error:
        raise SandboxError("git is not installed") from error
    if result.returncode:
        raise failure_of("git", result.stderr)
    return result.stdout.decode().strip()


@dataclass(frozen=True)
class GitRepository:
    """A bare repository. Its methods block for a few milliseconds, and work while the server is down."""

    path: Path
    url: str

    def commit(self, files: Mapping[str, Content], *, branch: str = DEFAULT_BRANCH, message: str = "Update") -> str:
        """Changes `files` on top of `branch`, and returns the commit's id. A new branch forks from the default one."""
        tips = self.refs()
        parent = tips.get(f"refs/heads/{branch}") or tips.get(f"refs/heads/{DEFAULT_BRANCH}")
        script = [
            f"commit refs/heads/{branch}\nmark :1\ncommitter {_AUTHOR['NAME']} <{_AUTHOR['EMAIL']}> now\n".encode(),
            _data(message.encode()),
            f"from {parent}\n".encode() if parent else b"",
            *(_change(path, content) for path, content in files.items()),
            b"\nget-mark :1\n",
        ]
        return self.git("fast-import", "--quiet", "--date-format=now", stdin=b"".join(script))

    def refs(self) -> dict[str, str]:
        return dict(line.split() for line in self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines())

    def git(self, *arguments: str, stdin: bytes = b"") -> str:
        """Runs any Git command in the repository, such as `git("tag", "v1.0.0", sha)`, and returns its output."""
        return run_git(f"--git-dir={self.path}", *arguments, stdin=stdin)

    def set_webhook(self, url: str) -> None:
        """Has the server report each push to `url`, as Gitea would. `commit` is no push."""
        (self.path / WEBHOOK_FILE).write_text(url)

    def clone(self, folder: Path) -> "WorkTree":
        """One that can commit and push, whatever the user's Git settings are."""
        settings = {
            "user.name": _AUTHOR["NAME"],
            "user.email": _AUTHOR["EMAIL"],
            "commit.gpgSign": "false",
            "http.proxy": "",
        }
        run_git("clone", *(f"--config={name}={value}" for name, value in settings.items()), self.url, str(folder))
        return WorkTree(folder)


@dataclass(frozen=True)
class WorkTree:
    folder: Path

    def git(self, *arguments: str) -> str:
        return run_git("-C", str(self.folder), *arguments)

    def push(self, message: str) -> str:
        """Commits every change, pushes, and returns the commit's id."""
        self.git("add", "--all")
        self.git("commit", "--message", message)
        self.git("push")
        return self.git("rev-parse", "HEAD")


class GitServer(Component):
    def __init__(self, workspace: Workspace) -> None:
        port = workspace.reserve_port()
        self.url = f"http://{LOOPBACK}:{port}"
        self._root = workspace.folder / "git"
        command = python_module("reconciler.sandbox.githttp", self._root, str(port))
        super().__init__(workspace, "git", command, serves(port, "/", 404))

    def create(self, name: str) -> GitRepository:
        """An empty repository that anyone on this machine may fetch from and push to."""
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", name):
            raise SandboxError(f"{name!r} is no repository name: use letters, digits, '.', '-' and '/'")
        repository = GitRepository(self._root / f"{name}.git", f"{self.url}/{name}.git")
        try:
            repository.path.mkdir(parents=True)
        except FileExistsError as error:
            raise SandboxError(f"the repository {name} exists already") from error
        repository.git("init", "--quiet", "--bare", "--template=", f"--initial-branch={DEFAULT_BRANCH}")
        with (repository.path / "config").open("a") as config:  # as the big hosting services allow
            config.write("[uploadpack]\n\tallowAnySHA1InWant = true\n\tallowFilter = true\n")
        return repository


def _change(path: str, content: Content) -> bytes:
    quoted = json.dumps(path, ensure_ascii=False)
    match content:
        case None:
            return f"D {quoted}\n".encode()
        case Gitlink(commit):
            return f"M 160000 {commit} {quoted}\n".encode()
        case Symlink(target):
            mode, data = "120000", target.encode()
        case Executable(text):
            mode, data = "100755", text.encode()
        case bytes():
            mode, data = "100644", content
        case str():
            mode, data = "100644", content.encode()
        case _:
            documents = json.loads(json.dumps([content] if isinstance(content, dict) else content))  # no YAML aliases
            mode, data = "100644", yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False).encode()
    return f"M {mode} inline {quoted}\n".encode() + _data(data)


def _data(data: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(data), data)
