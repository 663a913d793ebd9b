# Stand-ins for the official NATS and Prometheus images, made of Debian's builds of the same programs.
FROM muster-base:local AS nats
COPY nats-server /usr/local/bin/
COPY busybox /usr/local/bin/wget

FROM muster-base:local AS prometheus
COPY prometheus /usr/local/bin/
RUN install -d -o nobody /prometheus
USER nobody
WORKDIR /prometheus
ENTRYPOINT ["prometheus"]
