# `make docker-studies` runs this as you, so that the results are yours.
name: jaxstats

x-studies: &studies
  command: ["study", "all", "--out", "/results"]
  user: "${HOST_USER:-1000:1000}"
  environment:
    XDG_CACHE_HOME: /results/.cache
  volumes:
    - ../results:/results

services:
  cpu:
    <<: *studies
    image: jaxstats:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile

  cuda:
    <<: *studies
    image: jaxstats:cuda
    profiles: [cuda]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        FLAVOUR: cuda
    # Asked for by name, so that a missing GPU is an error and not a slow run.
    command: ["study", "all", "--out", "/results/gpu", "--device", "gpu"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
