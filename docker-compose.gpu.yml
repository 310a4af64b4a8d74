# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build --wait
#
# The worker gets GPU 0. For each further GPU, add a service that extends `worker` with its own `device_ids`.
services:
  worker:
    image: yoto-serve:cuda
    build:
      context: .
      args: {FLAVOR: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}
