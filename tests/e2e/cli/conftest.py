"""Runs commands in a thread of the test's process, which saves a second of imports for each."""

import io
import json
import os
import sys
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
import pytest
import structlog

from reconciler.cli.main import execute
from tests.support.waiting import eventually

_streams = threading.local()


class _Stream(io.StringIO):
    encoding = "utf-8"

    def __init__(self, text="", *, terminal=False):
        super().__init__(text)
        self.isatty = lambda: terminal


class _PerThread:
    def __init__(self, name):
        self._name, self._shared = name, getattr(sys, name)

    def __getattr__(self, attribute):
        return getattr(getattr(_streams, self._name, self._shared), attribute)


@dataclass
class Run:
    streams: dict = field(repr=False)
    code: int | None = None

    @property
    def out(self):
        return self.streams["stdout"].getvalue()

    @property
    def err(self):
        return self.streams["stderr"].getvalue()

    @property
    def json(self):
        return json.loads(self.out)

    def __repr__(self):
        return f"exit code {self.code}\n{self.out}\n{self.err}"

    async def prints(self, text):
        await eventually(lambda: text in self.out or self.code is not None)
        assert text in self.out, self


class Cli:
    """`await cli("get", app)`. With `code`, it asserts that exit code instead of 0."""

    def __init__(self, world, kubeconfig, flags=()):
        self._world = world
        self.kubeconfig = kubeconfig
        self._flags = flags

    def through(self, site, user):
        """With --server, as that user."""
        return Cli(self._world, None, ("--server", site.url, "--token", user.token))

    async def __call__(self, *arguments, **options):
        async with self.running(*arguments, **options) as run:
            return run

    @asynccontextmanager
    async def running(self, *arguments, code=0, terminal=False, typed=""):
        """The block's end waits for the command's."""
        texts = {"stdin": typed, "stdout": "", "stderr": ""}
        run = Run({name: _Stream(text, terminal=terminal) for name, text in texts.items()})
        line = [*(self._flags or ("--kubeconfig", str(self.kubeconfig))), "-n", self._world.home]
        line += [each if isinstance(each, str) else each.name for each in arguments]

        def work():
            vars(_streams).update(run.streams)
            try:
                run.code = execute(line)
            finally:
                vars(_streams).clear()

        with pytest.MonkeyPatch.context() as patch:
            for name in texts:
                patch.setattr(sys, name, _PerThread(name))
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lambda: anyio.to_thread.run_sync(work, abandon_on_cancel=True))
                yield run
        assert run.code == code, run

    async def with_rights(self, **rules):
        """As a user with these (verbs, resources) rules in the world's `home` and `namespace`."""
        world, rbac = self._world, "rbac.authorization.k8s.io"
        head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "user"}}
        kubeconfig = await world.kube.kubeconfig_for("user", world.home)
        for place, (verbs, resources) in rules.items():
            namespace = getattr(world, place)
            rule = {"apiGroups": ["*"], "verbs": verbs, "resources": resources}
            await world.kube.create(head | {"kind": "Role", "rules": [rule]}, namespace)
            subjects = [{"kind": "ServiceAccount", "name": "user", "namespace": world.home}]
            role = {"apiGroup": rbac, "kind": "Role", "name": "user"}
            await world.kube.create(head | {"kind": "RoleBinding", "subjects": subjects, "roleRef": role}, namespace)
            await eventually(lambda namespace=namespace, rule=rule: self._is_granted(namespace, rule))
        return Cli(world, kubeconfig)

    async def _is_granted(self, namespace, rule):
        attributes = {"namespace": namespace, "verb": rule["verbs"][0], "resource": rule["resources"][0]}
        spec = {"user": f"system:serviceaccount:{self._world.home}:user", "resourceAttributes": attributes}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
        return (await self._world.kube.create(review | {"metadata": {}}))["status"]["allowed"]


@pytest.fixture
def cli(world, sandbox, captured_commands):
    return Cli(world, sandbox.kubeconfig)


@pytest.fixture
def set_cli(set_world, sandbox, captured_commands):
    return Cli(set_world, sandbox.kubeconfig)


@pytest.fixture
def captured_commands(monkeypatch):
    # The logs are the whole process's, which the controller shares here.
    monkeypatch.setattr("reconciler.cli.session.configure_logs", lambda level: None)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    before = structlog.get_config()["logger_factory"]
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.__stderr__))
    yield
    structlog.configure(logger_factory=before)
