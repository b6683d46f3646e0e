# From the repository's root: docker build --file deploy/Dockerfile --tag lockstep:0.1.0 .
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN apt-get -qq update && apt-get -qq install --no-install-recommends binutils
WORKDIR /src
COPY README.md pyproject.toml requirements.lock ./
COPY cache cache
COPY queues queues
COPY reconciler reconciler
# As constraints, the lock fixes every version and brings in none of the development tools.
RUN python -m venv /opt/builder \
 && /opt/builder/bin/pip install --quiet --constraint requirements.lock hatchling \
 && /opt/builder/bin/hatchling build --target wheel --directory wheel \
 && python -m venv --without-pip /opt/lockstep \
 && /opt/builder/bin/pip --python /opt/lockstep/bin/python install --quiet --constraint requirements.lock \
      "$(echo wheel/*.whl)[cloud]"
COPY deploy/install_programs.py ./

FROM build AS build-service
# Helm 3 and 4 render differently. Argo CD 3.6 has Helm 4.2.
ARG HELM_VERSION=4.2.0
RUN /opt/lockstep/bin/python -P install_programs.py service /opt/tools "$HELM_VERSION"
COPY deploy/trim.sh ./
RUN sh trim.sh

FROM build AS build-sandbox
RUN /opt/lockstep/bin/python -P install_programs.py sandbox /opt/sandbox

FROM ${PYTHON_IMAGE} AS base
RUN apt-get -qq update \
 && apt-get -qq install --no-install-recommends ca-certificates git git-lfs openssh-client tini \
 && cd /usr/lib/git-core && rm git-daemon git-http-backend git-http-fetch git-http-push git-imap-send git-shell scalar \
 && rm -rf /usr/bin/scalar /usr/share/doc/* /usr/share/locale/* /usr/share/man/* /var/cache/apt/* /var/lib/apt/lists/*
# ssh refuses to run as a user that has no name.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp lockstep \
 && install --directory --owner lockstep --group lockstep /run/lockstep /run/cluster
COPY --from=build-service /opt/tools/bin/helm /opt/tools/bin/kustomize /opt/tools/bin/
COPY --from=build-service /opt/lockstep /opt/lockstep
ENV PATH=/opt/lockstep/bin:/opt/tools/bin:$PATH
# Shadow mode then checks that the programs which cluster Secrets name are on this PATH.
ENV LOCKSTEP_IN_IMAGE=1
# So that glibc returns freed memory: one heap for all threads, and large buffers always in mappings of their own.
# Each TLS read takes a buffer of 256 KiB. The thresholds lie above that, or every read would map and unmap it.
ENV MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=524288 MALLOC_TRIM_THRESHOLD_=1048576
USER 10001:10001
WORKDIR /tmp

# For docker-compose.yml: adds the control plane, kubectl and Redis.
FROM base AS stack
COPY --from=build-sandbox /opt/sandbox /opt/sandbox
ENV PATH=$PATH:/opt/sandbox/bin LOCKSTEP_BIN_DIR=/opt/sandbox/bin
ENTRYPOINT ["tini", "--"]

FROM base AS service
EXPOSE 8082
# tini reaps the children of tools that were stopped at their deadline.
ENTRYPOINT ["tini", "--", "lockstep"]
