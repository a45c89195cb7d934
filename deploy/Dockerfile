# From the project's root: docker build -f deploy/Dockerfile -t tensord:0.1.0 .
#
# Package versions are not pinned, since Debian's archive drops one when it is superseded.
# hadolint global ignore=DL3008

FROM debian:bookworm-slim AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake dpkg-dev file gcc libc6-dev \
        libjpeg-dev libmicrohttpd-dev libmsgpack-dev libpng-dev libprotobuf-c-dev libsystemd-dev \
        libuv1-dev libxxhash-dev libyajl-dev libzip-dev ninja-build pkg-config \
        protobuf-c-compiler zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN cmake --preset release -DTENSORD_TESTS=OFF \
    && cmake --build build/release \
    && cpack --config build/release/CPackConfig.cmake -B build/package

# The packages know which libraries they need.
FROM debian:bookworm-slim
RUN --mount=from=build,source=/source/build/package,target=/packages \
    apt-get update \
    && apt-get install -y --no-install-recommends /packages/tensord*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /run/tensord
USER 65532:65532
EXPOSE 7470 7471 7480
# The daemon answers once its models are loaded.
HEALTHCHECK --start-period=10m CMD ["tensorctl", "--timeout", "5", "ping"]
ENTRYPOINT ["tensord"]
CMD ["--listen", "unix:/run/tensord/tensord.sock", \
     "--listen", "tcp:0.0.0.0:7470", \
     "--http", "tcp:0.0.0.0:7480", \
     "--models", "/var/lib/tensord/models", \
     "--token-file", "/run/secrets/tensord/token", \
     "--metrics", "tcp:0.0.0.0:7471"]
