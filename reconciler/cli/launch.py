"""From the checked flags of `lockstep run` to a running service."""

from pathlib import Path
from typing import Literal, NamedTuple


class RunFlags(NamedTuple):
    """Plain values, so that they can be handed to another interpreter. An empty path is none."""

    kubeconfig: str
    namespace: str
    redis_url: str | None
    listen: tuple[str, int] | None
    plugins: str
    health_scripts: str
    work_dir: str
    sync_timeout: float
    renderer: str
    shards: int
    lease_duration: int
    leader_election: bool
    shadow: bool
    once: bool
    output: Literal["text", "json"]
    log_level: str
    log_format: str


def launch(flags: RunFlags) -> None:
    from reconciler.cli.logs import configure_logs
    from reconciler.cli.serve import serve
    from reconciler.control.config import Config
    from reconciler.kube.config import load_connection

    configure_logs(flags.log_level, flags.log_format)
    config = Config(
        load_connection(_path(flags.kubeconfig)),
        flags.namespace,
        flags.redis_url,
        _path(flags.plugins),
        _path(flags.health_scripts),
        _path(flags.work_dir),
        flags.sync_timeout,
        renderer_socket=_path(flags.renderer),
        leader_election=flags.leader_election,
        shards=1 if flags.shadow else flags.shards,
        lease_duration=flags.lease_duration,
    )
    if flags.shadow:
        from reconciler.cli.shadow import run_shadow

        run_shadow(config, flags.listen, once=flags.once, output=flags.output)
    else:
        serve(config, flags.listen)


def _path(text: str) -> Path | None:
    return Path(text) if text else None
