x-modelkiln: &modelkiln
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  command: serve --no-auth  # the port is published on loopback alone; a key, once made, is still required
  ports:
    - 127.0.0.1:8000:8000
  volumes:
    - data:/data

services:
  modelkiln:
    <<: *modelkiln
    build: .
    image: modelkiln

  # docker compose up gpu
  gpu:
    <<: *modelkiln
    profiles: [gpu]
    build:
      context: .
      args:
        CUDA: "1"
    image: modelkiln-gpu
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

volumes:
  data:
