"""Small workloads for the simulated kubelet. Keywords steer their Pods: `job("migrate", outcome="fail")`."""

from reconciler.sandbox.kubelet.steering import PREFIX


def steer(**settings):
    return {PREFIX + name.replace("_", "-"): value for name, value in settings.items()}


def _template(name, image, restart_policy, settings):
    return {
        "metadata": {"labels": {"app": name}, "annotations": steer(**settings)},
        "spec": {"restartPolicy": restart_policy, "containers": [{"name": "main", "image": image}]},
    }


def pod(name, *, image="web:1", **settings):
    template = _template(name, image, "Always", settings)
    template["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **template}


def job(name, *, image="task:1", **settings):
    spec = {"backoffLimit": 0, "template": _template(name, image, "Never", settings)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def workload(kind, name, *, image="web:1", replicas=1, **settings):
    """A Deployment, StatefulSet or DaemonSet."""
    spec = {"selector": {"matchLabels": {"app": name}}, "template": _template(name, image, "Always", settings)}
    if kind != "DaemonSet":
        spec["replicas"] = replicas
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
