# The image of `rollwright kube controller`. Both stages must be of one Debian release, for its C library.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package rollwright --bin rollwright

FROM debian:bookworm-slim
# For a Prometheus server behind TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/rollwright /usr/local/bin/rollwright
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/rollwright"]
CMD ["kube", "controller", "--listen=0.0.0.0:9440"]
