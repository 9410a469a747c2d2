# The supervisor, and with `--target agent` a base for its agent. deploy/compose.yaml runs both: docs/image.md.

# Debian 12 or later, or an image made from it.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS python
RUN dpkg -s python3 >/dev/null 2>&1 || { \
        apt-get update && apt-get install -y --no-install-recommends python3 && rm -rf /var/lib/apt/lists/*; }
# The workspace's owner, whom the supervisor runs as.
ARG MELRA_UID=10001
ARG MELRA_GID=10001
# A new volume takes its owner and mode from here, whichever container mounts it first.
RUN groupadd --gid 10000 melra-socket && install -d -o "$MELRA_UID" -g melra-socket -m 0750 /run/melra
ENV MELRA_SOCKET=/run/melra/melra.sock


FROM python AS agent
RUN useradd --uid 10002 --gid melra-socket --no-log-init --create-home agent
COPY executors/melra_executors/bridge.py /usr/local/lib/melra/bridge.py
RUN chmod -R a+rX /usr/local/lib/melra
USER 10002:10000
WORKDIR /home/agent
CMD ["python3", "-I", "/usr/local/lib/melra/bridge.py"]


FROM python AS runtime
# Commands use this image's programs, so name your toolchains here, such as "nodejs npm ripgrep".
ARG PACKAGES=""
RUN set -- bubblewrap ca-certificates curl git libseccomp2 python3-venv $PACKAGES; \
    dpkg -s "$@" >/dev/null 2>&1 || { \
        apt-get update && apt-get install -y --no-install-recommends "$@" && rm -rf /var/lib/apt/lists/*; }


FROM runtime AS build
# For a mirror, or a folder of wheels. They stay out of the final image.
ARG PIP_INDEX_URL=""
ARG PIP_FIND_LINKS=""
ARG PIP_NO_INDEX=""
COPY . /src
# `postgres` adds the driver for a fleet.
ARG EXTRAS=""
RUN /src/deploy/install ${EXTRAS:+--$EXTRAS} /opt/melra


FROM runtime AS supervisor
ARG MELRA_UID=10001
ARG MELRA_GID=10001
RUN groupadd --non-unique --gid "$MELRA_GID" melra \
    && useradd --non-unique --uid "$MELRA_UID" --gid melra --groups melra-socket --no-log-init --create-home melra \
    && install -d -o melra -g melra -m 0700 /var/lib/melra \
    && install -d -o melra -g melra /workspace \
    && ln -s /opt/melra/bin/melra /usr/local/bin/melra
COPY --from=build /opt/melra /opt/melra
ENV MELRA_MODE=enforced MELRA_HOME=/var/lib/melra MELRA_WORKSPACE=/workspace MELRA_HARNESS_TOOLS=1
USER ${MELRA_UID}
WORKDIR /workspace
HEALTHCHECK --start-period=30s --timeout=10s \
    CMD ["curl", "-fsS", "--noproxy", "*", "--unix-socket", "/run/melra/melra.sock", "http://localhost/healthz"]
ENTRYPOINT ["melra"]
CMD ["serve", "--socket", "/run/melra/melra.sock", "--socket-group", "melra-socket", "--log-format", "json"]
