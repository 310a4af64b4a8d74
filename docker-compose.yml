# docker compose up --build --wait
# export YOTO_TOKEN=$(docker compose exec -T api cat /secrets/manage)
name: yoto

x-yoto: &yoto
  # No `image`: services that build in parallel under one name collide. They share their layers anyway.
  build:
    context: .
    # YOTO_TASK is the folder of your own task's package. Without it, this context is not used.
    additional_contexts:
      task: ${YOTO_TASK:-deploy}
    args:
      INSTALL_TASK: ${YOTO_TASK:+yes}
  init: true
  restart: unless-stopped
  # Longer than a checkpoint, or than the calls in progress, should take.
  stop_grace_period: 60s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local

x-listening: &listening
  YOTO_HOME: /data
  YOTO_HOST: 0.0.0.0
  YOTO_TOKEN_FILE: /secrets/tokens

x-health: &health
  interval: 15s
  timeout: 10s
  retries: 4
  start_period: 120s

services:
  # Runs once before the servers, and leaves tokens that already exist as they are.
  tokens:
    <<: *yoto
    command: [yoto, tokens, /secrets]
    restart: "no"
    network_mode: none
    volumes: ["secrets:/secrets"]

  redis:
    image: valkey/valkey:9-alpine
    command: [valkey-server, --port, "6379", --dir, /data, --appendonly, "yes", --appendfsync, always,
              --save, "", --maxmemory-policy, noeviction]
    user: valkey
    init: true
    restart: unless-stopped
    logging: *logging
    # Whoever reaches Redis controls the queue, so it is on a network of its own and is not published.
    networks: [queue]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *health
      test: [CMD, valkey-cli, -e, -p, "6379", ping]

  api:
    <<: *yoto
    command: [yoto, api]
    environment:
      <<: *listening
      YOTO_HTTP_PORT: "8000"
      YOTO_REDIS_URL: redis://redis:6379/0
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, queue]
    volumes: ["data:/data", "secrets:/secrets:ro"]
    depends_on:
      tokens: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, yoto, health, api]

  worker:
    <<: *yoto
    command: [yoto, worker]
    environment:
      YOTO_HOME: /data
      YOTO_REDIS_URL: redis://redis:6379/0
      # Pretrained features for style transfer are downloaded once.
      HF_HOME: /data/huggingface
      # A name with no value takes the shell's, if that has one.
      OMP_NUM_THREADS:
    shm_size: 1gb
    networks: [default, queue]
    volumes: ["data:/data"]
    # Compose stops services in reverse, so the worker gives its job back while Redis is still there.
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, yoto, health, worker]

  inference:
    <<: *yoto
    command: [yoto, serve]
    environment:
      <<: *listening
      YOTO_HTTP_PORT: "8001"
      YOTO_GRPC_PORT: "50051"
      YOTO_PROCESSES:
    ports: ["127.0.0.1:8001:8001", "127.0.0.1:50051:50051"]
    volumes: ["data:/data", "secrets:/secrets:ro"]
    depends_on:
      tokens: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, yoto, health, serve]

networks:
  queue: {internal: true}

volumes:
  data:
  redis:
  secrets:
