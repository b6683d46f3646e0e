"""What is left of the image after its trimming still works."""

from reconciler import installed_version
from tests.support.containers import ROOT, run

LOCKED_DOWN = "--rm", "--network=none", "--read-only", "--tmpfs=/tmp", "--cap-drop=ALL"
IMPORT_ALL = """
import importlib, pkgutil, reconciler
for module in pkgutil.walk_packages(reconciler.__path__, "reconciler."):
    if not module.name.endswith(("__main__", "sandbox.conda")):
        importlib.import_module(module.name)
import _gojsonnet, jq, lupa.lua51, re2, text_unidecode, uvloop, zstandard
import botocore.session, google.auth, msal
botocore.session.get_session().get_service_model("sts")
"""


def test_it_has_this_version_and_its_programs_run(image):
    assert installed_version() in run("docker", "run", *LOCKED_DOWN, image, "--version")
    programs = "git lfs version && ssh -V 2>&1 && helm version && kustomize version"
    said = run("docker", "run", *LOCKED_DOWN, "--entrypoint=sh", image, "-c", programs)
    assert all(name in said for name in ("git-lfs/", "OpenSSH", 'Version:"v4.'))
    run("docker", "run", *LOCKED_DOWN, "--entrypoint=python", image, "-c", IMPORT_ALL)


def test_it_adds_little_to_its_base(image):
    script = "du --summarize --block-size=1MB --one-file-system / | cut -f1"
    base = (ROOT / "deploy/Dockerfile").read_text().partition("ARG PYTHON_IMAGE=")[2].split()[0]
    ours, its = (
        int(run("docker", "run", "--rm", "--user=0", "--entrypoint=sh", each, "-c", script)) for each in (image, base)
    )
    assert ours - its < 320
