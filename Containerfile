# The image that `make dist` packs, for those who prefer a container engine:
#   docker build -f Containerfile -t localhost/blixt:0.1.0 .
FROM docker.io/mambaorg/micromamba:2 AS micromamba

FROM docker.io/library/rust:1.95.0-bookworm AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY rust-toolchain.toml ./
COPY scripts/ scripts/
RUN scripts/setup.sh build
COPY . .
RUN make dist

FROM gcr.io/distroless/cc-debian12
COPY --from=build /src/dist/bin/ /usr/bin/
