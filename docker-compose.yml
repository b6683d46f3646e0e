# A whole local stack: `docker compose up`. See docs/how-to/operations.md.
# The services share one network namespace, so 127.0.0.1:PORT means the same in each of them and on your machine.
name: lockstep

x-container: &container
  image: lockstep-stack
  read_only: true
  tmpfs: ["/tmp:mode=1777,exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-member: &member
  <<: *container
  pull_policy: never # `network` builds the image
  network_mode: service:network

x-check: &check
  interval: 5s
  timeout: 20s
  start_period: 2m

services:
  # Holds the namespace and the ports, so that any other service can restart.
  network:
    <<: *container
    build: {context: ., dockerfile: deploy/Dockerfile, target: stack}
    pull_policy: build
    command: [sleep, infinity]
    ports:
      - 127.0.0.1:${STACK_HTTP_PORT:-8082}:${STACK_HTTP_PORT:-8082}
      - 127.0.0.1:${STACK_API_PORT:-16443}:${STACK_API_PORT:-16443}
      - 127.0.0.1:${STACK_GIT_PORT:-8418}:${STACK_GIT_PORT:-8418}

  # Real etcd, kube-apiserver and kube-controller-manager, a simulated kubelet, and the sample Applications.
  control-plane:
    <<: *member
    command:
      - python
      - -m
      - reconciler.cli.stack
      - control-plane
      - --host=0.0.0.0
      - --port=${STACK_API_PORT:-16443}
      - --kubeconfig=/run/cluster/kubeconfig
      - --repo-url=http://127.0.0.1:${STACK_GIT_PORT:-8418}/apps.git
    environment:
      KUBECONFIG: /run/cluster/kubeconfig
    volumes: ["cluster:/run/cluster"]
    healthcheck:
      <<: *check
      test: [CMD, kubectl, --kubeconfig=/run/cluster/kubeconfig, get, --raw=/readyz]

  redis:
    <<: *member
    command: [redis-server, --bind, 127.0.0.1, --port, "6379", --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, -p, "6379", ping]

  git:
    <<: *member
    command:
      - python
      - -m
      - reconciler.cli.stack
      - git
      - --host=0.0.0.0
      - --port=${STACK_GIT_PORT:-8418}
      - --webhook=http://127.0.0.1:${STACK_HTTP_PORT:-8082}/api/webhook
    healthcheck:
      <<: *check
      test: [CMD, git, ls-remote, --exit-code, "http://127.0.0.1:${STACK_GIT_PORT:-8418}/apps.git", main]

  renderer:
    <<: *member
    command: [lockstep, renderer, --socket=/run/lockstep/renderer.sock]
    volumes: ["socket:/run/lockstep"]
    healthcheck:
      <<: *check
      test: [CMD, lockstep, renderer, --check, --socket=/run/lockstep/renderer.sock]

  lockstep:
    <<: *member
    command:
      - lockstep
      - run
      - --listen=0.0.0.0:${STACK_HTTP_PORT:-8082}
      - --redis-url=redis://127.0.0.1:6379/0
      - --renderer=/run/lockstep/renderer.sock
      - --application-sets
      - --log-format=text
    environment:
      LOCKSTEP_KUBECONFIG: /run/cluster/kubeconfig # also for `docker compose exec lockstep lockstep list`
    volumes: ["cluster:/run/cluster:ro", "socket:/run/lockstep:ro"]
    depends_on:
      control-plane: {condition: service_healthy, restart: true} # each start makes new credentials
      redis: {condition: service_healthy}
      git: {condition: service_healthy}
      renderer: {condition: service_healthy}
    healthcheck:
      <<: *check
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:${STACK_HTTP_PORT:-8082}/readyz")

volumes:
  cluster:
  socket:
