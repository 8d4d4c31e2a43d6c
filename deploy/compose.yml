# Two servers and two workers, which share PostgreSQL and a bucket. docs/deployment.md has the steps.
name: modelkiln-cluster

x-modelkiln: &modelkiln
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    MODELKILN_DATABASE_URL: postgresql://modelkiln:${DATABASE_PASSWORD:?}@postgres/modelkiln
    MODELKILN_S3_URL: s3://modelkiln
    MODELKILN_S3_ENDPOINT: http://seaweedfs:8333
    MODELKILN_S3_ACCESS_KEY_ID: modelkiln
    MODELKILN_S3_SECRET_ACCESS_KEY: ${BUCKET_SECRET:?}
  depends_on:
    postgres: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

x-server: &server
  <<: *modelkiln
  build: {context: .., target: serve}
  image: modelkiln-serve
  command: serve --no-worker

services:
  server-1:
    <<: *server
    ports: ["127.0.0.1:8001:8000"]

  server-2:
    <<: *server
    ports: ["127.0.0.1:8002:8000"]

  worker:
    <<: *modelkiln
    build: ..
    image: modelkiln
    command: worker
    healthcheck: {disable: true}  # it has no port; its heartbeats go to the database
    deploy: {replicas: 2}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: modelkiln
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?}
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username modelkiln
      interval: 2s
      retries: 30
    volumes: ["records:/var/lib/postgresql/data"]

  seaweedfs:
    image: &seaweedfs chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Up to 200 GB. At the default of 8 volumes, the first bucket that is written to takes nearly all.
    command: >-
      server -dir=/data -ip=seaweedfs -ip.bind=0.0.0.0 -s3 -master.telemetry=false
      -volume.max=200 -master.volumeSizeLimitMB=1024
    environment:
      AWS_ACCESS_KEY_ID: modelkiln
      AWS_SECRET_ACCESS_KEY: ${BUCKET_SECRET:?}
    healthcheck:
      test: wget --quiet --spider http://127.0.0.1:8333/healthz
      interval: 2s
      retries: 60
    volumes: ["files:/data"]

  bucket:
    image: *seaweedfs
    entrypoint: [sh, -c, "echo s3.bucket.create -name modelkiln | weed shell -master=seaweedfs:9333"]
    depends_on:
      seaweedfs: {condition: service_healthy}

volumes:
  records:
  files:
