# A supervisor and an agent that share nothing but the socket. See docs/image.md.
services:
  supervisor:
    build:
      context: ..
      target: supervisor
      args: &owner
        MELRA_UID: ${MELRA_UID:?the user id of the workspace's owner}
        MELRA_GID: ${MELRA_GID:?the group id of the workspace's owner}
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
    tmpfs: [/tmp]
    volumes:
      - ${MELRA_WORKSPACE:?the project's folder}:/workspace
      - home:/var/lib/melra
      - socket:/run/melra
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

volumes:
  agent-home:
  home:
  socket:
