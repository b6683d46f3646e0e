"""Git's smart HTTP protocol, for fetch and push: `python -m reconciler.sandbox.githttp ROOT PORT`.

`git daemon` and `git http-backend` would do, but some distributions leave them out of their git package.
"""

import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

import anyio
from aiohttp import ClientError, ClientSession, ClientTimeout, web
from anyio import to_thread
from anyio.abc import ByteSendStream

from reconciler.sandbox.git import WEBHOOK_FILE, GitRepository, git_environment
from reconciler.sandbox.processes import LOOPBACK

_ROOT = web.AppKey("root", Path)
_SERVICES = ("git-upload-pack", "git-receive-pack")


async def _serve(request: web.Request) -> web.StreamResponse:
    root = request.app[_ROOT]
    repository = (root / f"{request.match_info['name'].removesuffix('.git')}.git").resolve()
    if not (repository.is_relative_to(root) and (repository / "HEAD").is_file()):
        raise web.HTTPNotFound(text="no such repository")
    service = request.match_info.get("service") or request.query.get("service", "")
    if service not in _SERVICES:
        raise web.HTTPForbidden(text="only the smart protocol is served")

    advertising = request.method == "GET"
    protocol = request.headers.get("Git-Protocol", "")
    content_type = f"application/x-{service}-{'advertisement' if advertising else 'result'}"
    response = web.StreamResponse(headers={"Content-Type": content_type, "Cache-Control": "no-cache"})
    await response.prepare(request)
    if advertising and not (service == "git-upload-pack" and "version=2" in protocol):
        banner = f"# service={service}\n"
        await response.write(f"{len(banner) + 4:04x}{banner}0000".encode())

    options = ["--stateless-rpc", "--advertise-refs"] if advertising else ["--stateless-rpc"]
    command = ["git", service.removeprefix("git-"), *options, str(repository)]
    environment = git_environment() | {"GIT_PROTOCOL": protocol}
    reported = service == "git-receive-pack" and not advertising and (repository / WEBHOOK_FILE).exists()
    async with (
        _reporting(GitRepository(repository, str(request.url.parent))) if reported else nullcontext(),
        await anyio.open_process(command, stdin=subprocess.PIPE, stderr=None, env=environment) as process,
        anyio.create_task_group() as tasks,
    ):
        assert process.stdin and process.stdout
        tasks.start_soon(_feed, request, process.stdin)
        async for chunk in process.stdout:
            await response.write(chunk)
    return response


@asynccontextmanager
async def _reporting(repository: GitRepository) -> AsyncIterator[None]:
    """Calls the repository's webhook for each ref that changes within the block."""
    before = await to_thread.run_sync(repository.refs)
    try:
        yield
    finally:  # git hangs up as soon as it knows the result
        after = await to_thread.run_sync(repository.refs)
        for ref in {ref for ref, _ in before.items() ^ after.items()}:
            await _call_webhook(repository, ref)


async def _call_webhook(repository: GitRepository, ref: str) -> None:
    url = (repository.path / WEBHOOK_FILE).read_text()
    event = {"ref": ref, "repository": {"clone_url": repository.url}}
    try:
        async with ClientSession(timeout=ClientTimeout(total=30), raise_for_status=True) as session:
            await session.post(url, json=event, headers={"X-Gitea-Event": "push"})
    except (ClientError, TimeoutError) as error:
        print(f"the webhook {url} failed: {error!r}", file=sys.stderr, flush=True)


async def _feed(request: web.Request, stdin: ByteSendStream) -> None:
    with suppress(anyio.BrokenResourceError):  # Git may reply without reading all of the request
        async with stdin:
            async for chunk in request.content.iter_any():
                await stdin.send(chunk)


def main(root: str, port: str) -> None:
    app = web.Application()
    app[_ROOT] = Path(root).resolve()
    app.router.add_get("/{name:.+}/info/refs", _serve)
    app.router.add_post("/{name:.+}/{service}", _serve)
    web.run_app(app, host=LOOPBACK, port=int(port), backlog=1024, print=None)


if __name__ == "__main__":
    main(*sys.argv[1:])
