# From the top of the repository:
#
#   docker build -f deploy/image/Dockerfile --target ballast-agent -t ballast-agent:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --no-default-features \
    && deploy/image/rootfs.sh target/release/ballast-controller /out/controller \
    && deploy/image/rootfs.sh target/release/ballast-agent /out/agent

FROM scratch AS ballast-controller
COPY --from=build /out/controller /
USER 65532:65532
ENTRYPOINT ["/bin/ballast-controller"]

FROM scratch AS ballast-agent
COPY --from=build /out/agent /
USER 65532:65532
ENTRYPOINT ["/bin/ballast-agent"]
