FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/tidewall --root /built

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 libstdc++6 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 999 --user-group --create-home --home-dir /data tidewall
COPY --from=build /built/bin/tidewall /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/tidewall/
COPY packaging/container.toml /etc/tidewall/tidewall.toml
USER 999:999
WORKDIR /data
EXPOSE 6379 9379
ENTRYPOINT ["tidewall"]
CMD ["serve", "/etc/tidewall/tidewall.toml"]
