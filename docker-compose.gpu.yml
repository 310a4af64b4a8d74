# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build --wait
#
# The worker and inference share GPU 0. For each further GPU, add a worker with its own `device_ids`.
x-cuda: &cuda
  build:
    args:
      FLAVOR: cuda
      TORCH_INDEX: ${TORCH_INDEX:-}
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}

services:
  worker:
    <<: *cuda
    # What torch.compile builds. Workers run what they find here, so nothing else may mount it.
    volumes: ["kernels:/kernels"]

  inference:
    <<: *cuda
    environment:
      YOTO_DEVICE: ${YOTO_DEVICE:-auto}

volumes:
  kernels:
