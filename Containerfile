# The server, and the agent of the Helm chart. docs/how-to/deploy.md says how to build and run it.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
RUN python -m venv /opt/accelyard \
    && /opt/accelyard/bin/pip install --no-cache-dir -c constraints.txt '.[dra,rpc]'

FROM ${BASE}
COPY --from=build /opt/accelyard /opt/accelyard
RUN useradd --uid 10666 --user-group --home-dir /var/lib/accelyard accelyard \
    && install -d -o accelyard -g accelyard -m 0700 /var/lib/accelyard
# :: is every address of both families. Off loopback, the server makes a certificate and speaks TLS.
ENV PATH=/opt/accelyard/bin:$PATH \
    LANG=C.UTF-8 \
    OS_API__HOST_IP=:: \
    OS_DEFAULT__STATE_PATH=/var/lib/accelyard
USER 10666:10666
VOLUME /var/lib/accelyard
# The API, and the dashboard on a port that browsers accept.
EXPOSE 6666 6680
ENTRYPOINT ["accelyard"]
CMD ["serve"]
