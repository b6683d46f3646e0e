import sys


def crds() -> None:
    """Print the Application and AppProject CRDs, for `kubectl apply -f -` on a cluster without Argo CD's."""
    import yaml

    from reconciler.kube.crds import manifests

    yaml.safe_dump_all(manifests(), sys.stdout, sort_keys=False, explicit_start=True)
