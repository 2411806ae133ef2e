# From the repository's root: docker build -f docker/Dockerfile -t skep .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release \
    && install -D --strip target/release/skep /image/skep \
    && mkdir /image/data

# The C library and the certificate authorities, with no shell and no package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /image/skep /usr/local/bin/skep
COPY --from=build --chown=65532:65532 /image/data /var/lib/skep
USER 65532:65532
ENV SKEP_DATA_DIR=/var/lib/skep
VOLUME /var/lib/skep
EXPOSE 10000 10001
ENTRYPOINT ["/usr/local/bin/skep"]
CMD ["serve", "--bind", "0.0.0.0", "--auth", "password"]
