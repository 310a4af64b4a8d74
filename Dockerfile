# syntax=docker/dockerfile:1
#
#   docker build -t yoto-serve .                                    everything, for CPUs
#   docker build -t yoto-serve:cuda --build-arg FLAVOR=cuda .       everything, for NVIDIA GPUs
#   docker build -t yoto-serve:inference --target inference .       `yoto serve` alone, without torch
#
# torch's CUDA wheels bring their own libraries, so all three start from the same base.

FROM python:3.11-slim AS base
# A new volume takes the owner of the folder that it is mounted on.
RUN groupadd --gid 10001 yoto && useradd --create-home --no-log-init --uid 10001 --gid yoto yoto \
 && install --directory --owner yoto --group yoto /data /secrets \
 && install --directory --owner yoto --group yoto --mode 700 /kernels
# Compiled kernels are code that workers run, so they stay out of /data, which the servers can write to.
ENV PATH=/opt/yoto/bin:$PATH PYTHONUNBUFFERED=1 YOTO_HOME=/data TORCHINDUCTOR_CACHE_DIR=/kernels
WORKDIR /home/yoto
EXPOSE 8000 50051


FROM base AS venv
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/yoto
WORKDIR /source
COPY constraints.txt .


FROM venv AS build-inference
COPY deploy/inference-requirements.txt .
RUN pip install --constraint constraints.txt --requirement inference-requirements.txt
COPY . .
RUN pip install --no-deps .

FROM base AS inference
COPY --from=build-inference /opt/yoto /opt/yoto
USER 10001
CMD ["yoto", "serve"]


# The package of your own task takes this stage's place:
#   --build-context task=FOLDER --build-arg INSTALL_TASK=yes
FROM scratch AS task
COPY constraints.txt /

FROM venv AS build
ARG FLAVOR=cpu
# The package index that torch comes from, such as PyTorch's own for an older CUDA.
ARG TORCH_INDEX=
# torch is most of the image, so it gets a layer that a change to the source does not rebuild.
RUN case "$FLAVOR" in \
      cpu) pip install --constraint constraints.txt --no-deps \
             --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" torch ;; \
      cuda) pip install --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch ;; \
      *) echo "FLAVOR is '$FLAVOR'; choose cpu or cuda" >&2; exit 1 ;; \
    esac
COPY . .
RUN pip install --constraint constraints.txt ".[native]"
ARG INSTALL_TASK=
COPY --from=task / /task
RUN if [ -n "$INSTALL_TASK" ]; then pip install --constraint constraints.txt /task; fi
# It downloads a Redis for `yoto up`, and containers have a Redis of their own.
RUN pip uninstall --yes py-rattler
# Pushed models run on ONNX Runtime, whose GPU build uses the CUDA libraries that came with torch.
RUN if [ "$FLAVOR" = cuda ]; then \
      pip uninstall --yes onnxruntime \
      && pip install "onnxruntime-gpu==$(sed --quiet 's/^onnxruntime==//p' constraints.txt)"; \
    fi

FROM base
ARG FLAVOR=cpu
# For torch.compile: Triton builds its launchers in C, against the base image's Python.h, and Inductor builds
# in C++ whatever part of a step is on the CPU. g++ brings gcc and the C library's headers.
# hadolint ignore=DL3008
RUN if [ "$FLAVOR" = cuda ]; then \
      apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists/*; \
    fi
COPY --from=build /opt/yoto /opt/yoto
# A number lets an orchestrator see that this is not root.
USER 10001
CMD ["yoto", "--help"]
