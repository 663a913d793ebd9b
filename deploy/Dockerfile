# One image for the coordinator and the workers.
#   From source:          docker build -f deploy/Dockerfile -t muster .
#   From FOLDER/muster:   docker build -f deploy/Dockerfile -t muster --target prebuilt FOLDER
ARG BASE_IMAGE=debian:bookworm-slim
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${BASE_IMAGE} AS base
# A base image that has the packages needs no network.
RUN packages="ca-certificates git openssh-client tini"; \
    dpkg -s $packages >/dev/null 2>&1 \
    || { apt-get update && apt-get install -y --no-install-recommends $packages && rm -rf /var/lib/apt/lists/*; }
RUN useradd --uid 10001 --user-group --home-dir /home/muster --create-home muster \
    && install -d -o muster -g muster /var/lib/muster
USER 10001:10001
ENV MUSTER_STATE_DIR=/var/lib/muster
WORKDIR /var/lib/muster
# tini reaps the ssh processes that an ended git leaves behind.
ENTRYPOINT ["tini", "--", "muster"]

# Before `build`, since a builder without BuildKit runs every stage above its target.
FROM base AS prebuilt
COPY muster /usr/local/bin/muster

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin muster

FROM base
COPY --from=build /src/target/release/muster /usr/local/bin/muster
