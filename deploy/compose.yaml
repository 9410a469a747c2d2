# A supervisor and an agent that share nothing but the socket. See docs/image.md.
services:
  supervisor: &supervisor
    build:
      context: ..
      target: supervisor
      args: &owner
        MELRA_UID: ${MELRA_UID:?the user id of the workspace's owner}
        MELRA_GID: ${MELRA_GID:?the group id of the workspace's owner}
        EXTRAS: ${MELRA_EXTRAS:-}
    # Reaps each sandbox's first process, which outlives bubblewrap by a moment.
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges
      # Docker's own profile allows namespaces and mounts only with CAP_SYS_ADMIN.
      - seccomp=./seccomp.json
      # The kernel gives a sandbox a /proc of its own only if no part of this one is covered.
      - systempaths=unconfined
      # The default AppArmor profile denies every mount.
      - apparmor=unconfined
    # For effects with `hosts`, give it a network that the agent is not on.
    network_mode: none
    # Passed on if they are set. See docs/fleet.md.
    environment: [MELRA_DATABASE_URL, MELRA_SITE, MELRA_PAYLOAD_KEY]
    tmpfs: [/tmp]
    volumes:
      - ${MELRA_WORKSPACE:?the project's folder}:/workspace
      - home:/var/lib/melra
      - socket:/run/melra
      - database-socket:/run/postgresql:ro
    stop_grace_period: 30s
    restart: unless-stopped

  # As it is, this is only the bridge. Build your agent's image from it.
  agent:
    build:
      context: ..
      target: agent
      args: *owner
    profiles: [agent]
    depends_on: [supervisor]
    user: "10002:10000"
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # To reach its model, give it a network that leads only there.
    network_mode: none
    tmpfs: [/tmp]
    volumes:
      - agent-home:/home/agent
      - socket:/run/melra:ro

  # Other hosts can reach it only once you give it a network, and TLS.
  database:
    image: docker.io/library/postgres:17
    profiles: [postgres]
    user: postgres
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    network_mode: none
    environment:
      POSTGRES_USER: melra
      POSTGRES_PASSWORD: ${MELRA_DATABASE_PASSWORD:-}
      POSTGRES_INITDB_ARGS: --auth-local=scram-sha-256
    tmpfs: [/tmp]
    volumes:
      - database:/var/lib/postgresql/data
      - database-socket:/run/postgresql
    healthcheck:
      # Over TCP, which the server that only sets the database up does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 30
    restart: unless-stopped

  worker:
    <<: *supervisor
    profiles: [postgres]
    depends_on:
      database: {condition: service_healthy}
    command: [worker]
    healthcheck: {disable: true}

volumes:
  agent-home:
  database:
  database-socket:
  home:
  socket:
