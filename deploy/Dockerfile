# The build context is the folder that holds the wheel of `./dev package`:
#
#   docker build -f deploy/Dockerfile -t gradkv dist
#   docker build -f deploy/Dockerfile -t gradkv-etcd --target etcd dist

# Any image with glibc, useradd, Python and pip will do, such as one with PyTorch.
ARG BASE=python:3.12-slim

FROM debian:bookworm-slim AS etcd
# The Debian release fixes the version, at 3.4.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends etcd-server \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001
CMD ["etcd"]

FROM ${BASE} AS gradkv
COPY gradkv-*.whl /tmp/wheel/
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir /tmp/wheel/gradkv-*.whl \
    && rm -r /tmp/wheel \
    && useradd --uid 10001 --user-group --create-home gradkv
# By number, or Kubernetes cannot tell that it is not root.
USER 10001:10001
WORKDIR /home/gradkv
CMD ["gradkv", "serve"]
