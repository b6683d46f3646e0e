# Points the stack at a kind cluster, where the sample apps really run:
#
#   kind create cluster --config deploy/kind.yaml
#   export KIND_KUBECONFIG="$(kind get kubeconfig --name lockstep --internal)"
#   docker compose -f docker-compose.yml -f docker-compose.kind.yml up
services:
  network:
    networks: [kind]

  # Starts no control plane: it installs the CRDs and the sample Applications, and hands on the kubeconfig.
  control-plane:
    command:
      - python
      - -m
      - reconciler.cli.stack
      - attach
      - --kubeconfig=/run/cluster/kubeconfig
      - --repo-url=http://127.0.0.1:${STACK_GIT_PORT:-8418}/apps.git
    environment:
      KIND_KUBECONFIG: ${KIND_KUBECONFIG:?set it to the output of kind get kubeconfig --name lockstep --internal}

networks:
  kind:
    external: true
