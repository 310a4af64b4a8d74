# syntax=docker/dockerfile:1
#
#   docker build -t yoto-serve .                                   for CPUs
#   docker build -t yoto-serve:cuda --build-arg FLAVOR=cuda .      for NVIDIA GPUs
#
# torch's CUDA wheels bring their own libraries, so both forms start from the same base.

FROM python:3.11-slim AS base

FROM base AS build
ARG FLAVOR=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/yoto/bin:$PATH
RUN python -m venv /opt/yoto
WORKDIR /source
# torch is most of the image, so it gets a layer that a change to the source does not rebuild.
COPY constraints.txt .
RUN case "$FLAVOR" in \
      cpu) pip install --constraint constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch ;; \
      cuda) pip install --constraint constraints.txt torch ;; \
      *) echo "FLAVOR is '$FLAVOR'; choose cpu or cuda" >&2; exit 1 ;; \
    esac
COPY . .
RUN pip install --constraint constraints.txt .

FROM base
ARG FLAVOR=cpu
# For torch.compile: Triton builds its launchers in C, against the base image's Python.h, and Inductor builds
# in C++ whatever part of a step is on the CPU. g++ brings gcc and the C library's headers.
# hadolint ignore=DL3008
RUN if [ "$FLAVOR" = cuda ]; then \
      apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists/*; \
    fi
# A new volume takes the owner of the folder that it is mounted on.
RUN groupadd --gid 10001 yoto && useradd --create-home --no-log-init --uid 10001 --gid yoto yoto \
 && install --directory --owner yoto --group yoto /data /secrets \
 && install --directory --owner yoto --group yoto --mode 700 /kernels
COPY --from=build /opt/yoto /opt/yoto
# Compiled kernels are code that workers run, so they stay out of /data, which the servers can write to.
ENV PATH=/opt/yoto/bin:$PATH PYTHONUNBUFFERED=1 YOTO_HOME=/data TORCHINDUCTOR_CACHE_DIR=/kernels
# A number lets an orchestrator see that this is not root.
USER 10001
WORKDIR /home/yoto
EXPOSE 8000 50051
CMD ["yoto", "--help"]
