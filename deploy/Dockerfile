# From the repository's root: docker build --file deploy/Dockerfile --tag lockstep:0.1.0 .
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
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
 && /opt/builder/bin/pip --python /opt/lockstep/bin/python install --quiet --constraint requirements.lock wheel/*.whl
COPY deploy/install_programs.py ./
RUN /opt/lockstep/bin/python -P install_programs.py service /opt/tools

FROM build AS build-sandbox
RUN /opt/lockstep/bin/python -P install_programs.py sandbox /opt/sandbox

FROM ${PYTHON_IMAGE} AS base
# ssh refuses to run as a user that has no name.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp lockstep \
 && install --directory --owner lockstep --group lockstep /run/lockstep /run/cluster
COPY --from=build /opt/tools /opt/tools
COPY --from=build /opt/lockstep /opt/lockstep
ENV PATH=/opt/lockstep/bin:/opt/tools/bin:$PATH
# So that glibc returns freed memory: one heap for all threads, and large buffers always in mappings of their own.
ENV MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=131072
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
