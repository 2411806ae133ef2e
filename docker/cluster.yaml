# On top of compose.yaml: a scheduler, two workers, and the warehouse in an S3 server.
name: skep-cluster

x-store: &store
  HADOOP_CONF_DIR: /etc/skep
  S3_SECRET_KEY: ${S3_SECRET_KEY:?choose one, of at least 8 characters}

x-node: &node
  image: skep
  build: {context: .., dockerfile: docker/Dockerfile}
  environment: *store
  volumes: ["./conf:/etc/skep:ro", "secret:/run/skep:ro"]
  cap_drop: [ALL]
  restart: unless-stopped

x-worker: &worker
  <<: *node
  depends_on:
    scheduler: {condition: service_started}

services:
  skep:
    command: serve --bind 0.0.0.0 --auth password --scheduler scheduler:10010 --cluster-secret /run/skep/secret
    environment: *store
    volumes: ["./conf:/etc/skep:ro", "secret:/run/skep:ro"]
    depends_on:
      scheduler: {condition: service_started}
      store: {condition: service_healthy}

  scheduler:
    <<: *node
    command: scheduler --bind 0.0.0.0 --cluster-secret /run/skep/secret
    depends_on:
      make-secret: {condition: service_completed_successfully}

  worker-1:
    <<: *worker
    command: >-
      worker --scheduler scheduler:10010 --bind 0.0.0.0 --port 10011 --advertise worker-1
      --work-dir /var/lib/skep --cluster-secret /run/skep/secret

  worker-2:
    <<: *worker
    command: >-
      worker --scheduler scheduler:10010 --bind 0.0.0.0 --port 10011 --advertise worker-2
      --work-dir /var/lib/skep --cluster-secret /run/skep/secret

  make-secret:
    image: busybox:1.37
    command:
      - sh
      - -ec
      - cd /run/skep; umask 077; test -s secret || head -c 32 /dev/urandom >secret; chown 65532 secret
    volumes: ["secret:/run/skep"]

  store:
    image: quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z
    # Each top-level directory of the drive is a bucket.
    entrypoint: [sh, -ec, "mkdir -p /data/warehouse; exec minio server /data"]
    environment:
      MINIO_ROOT_USER: skep
      MINIO_ROOT_PASSWORD: ${S3_SECRET_KEY:?choose one, of at least 8 characters}
    volumes: ["objects:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  secret:
  objects:
