# In the checkout:  docker build -t yoto-serve . && docker build -t yoto-restoration examples/restoration
ARG BASE=yoto-serve
FROM $BASE
USER 0
RUN --mount=target=/task pip install --no-cache-dir /task
USER 10001
