# docker compose -f docker-compose.yml -f docker-compose.prometheus.yml up --build --wait
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    logging: {driver: local}
    # The group that may read the predict token, and not the manage token.
    group_add: ["10001"]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - secrets:/secrets:ro
      - prometheus:/prometheus
    depends_on:
      tokens: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 15s

volumes:
  prometheus:
