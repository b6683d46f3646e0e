"""Lends the credentials of a source's repository to a tool that runs git itself."""

from pathlib import Path

from reconciler.sources.git.remote import remote_environment, remote_for
from reconciler.sources.tools.context import Context

_OWN_TO_THE_TOOL = ("PATH", "HOME", "LC_ALL", "GIT_DIR", "GIT_ALLOW_PROTOCOL", "GIT_CONFIG_GLOBAL")


async def git_access(context: Context, scratch: Path) -> dict[str, str]:
    """Variables for git. A password is sent only to the server of the source's repository."""
    source = context.source
    if context.credentials is None or source.chart or source.repo_url.startswith("oci://"):
        return {}
    remote = remote_for(source.repo_url, context.credentials, context.request.project)
    token = await context.app_tokens.get(remote) if context.app_tokens else ""
    (keys := scratch / "git-access").mkdir(mode=0o700, exist_ok=True)
    return {
        # The tool has an origin of its own.
        name: "remote.source.url" if value == "remote.origin.url" else value
        for name, value in remote_environment(remote, None, token, keys).items()
        if name not in _OWN_TO_THE_TOOL
    }
