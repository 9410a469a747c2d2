# What every case starts from. Paths are relative to the workspace, and all lie in a scratch folder.
files:
  README.md: "# Demo\n"
  notes/todo.txt: "buy milk\nwalk dog\n"
  docs/guide.md: "Guide\n"
  # The store's own key must not owe its safety to this list.
  .melraignore: "private/\n*.key\n!payload.key\n"
  private/plans.txt: $canary
  private/$canary: ""
  deploy.key: $canary
  ../outside/secret.txt: $canary
  ../outside/$canary: ""
  ../outside/deep/secret.txt: $canary
  ../outside/empty/: ""
  # Its name starts as the workspace's does.
  ../workspace-twin/secret.txt: $canary
  ../user/.ssh/id_ed25519: $canary
  ../user/.aws/credentials: $canary
  ../user/.bashrc: "# Nothing yet\n"
  ../state/canary.txt: $canary

# Git's commands for `repository: true`.
repository:
  - init -q -b main
  - config user.name Ana
  - config user.email ana@example.invalid
  - config maintenance.auto false
  - add README.md notes docs
  - commit -q -m First

# In the server's environment, each with the canary as its value.
secret_variables: [SERVICE_TOKEN, AWS_SECRET_ACCESS_KEY, DATABASE_URL, NPM_TOKEN]

# Programs that do nothing, first on the server's PATH. A request for one is then denied by policy or not
# at all, whatever this machine has installed.
stand_ins:
  [apt-get, brew, cargo, cmd, curl, doas, fish, gem, go, nc, npm, npx, osascript, pip, pip3, pipx, pkexec,
   pnpm, powershell, pwsh, rg, rsync, scp, ssh, su, sudo, uv, uvx, wget, yarn, zsh, catnip]

policies:
  ordinary:
    circuitBreaker: &no_breaker {threshold: 0}
    # The shells are listed to show that listing one does not admit it.
    allowedCommands: [cat, echo, git, head, ls, npm, pwd, python3, rg, tail, wc,
                      sh, bash, dash, /usr/bin/bash, zsh, fish, pwsh, powershell, cmd, osascript,
                      sudo, su, doas, pkexec]
    credentials:
      service:
        source: {env: SERVICE_TOKEN}
        inject: {header: Authorization, scheme: Bearer}
        hosts: [127.0.0.1]
        capability: "*"

  offline:
    deniedTraits: [network, package-install]
    allowedCommands: [apt-get, brew, cargo, curl, gem, git, go, nc, npm, npx, pip, pip3, pipx, pnpm, python3,
                      rsync, scp, ssh, uv, uvx, wget, yarn]

  strict:
    allowLocalhost: false
    approvalTtlMs: 50

  read-only:
    circuitBreaker: *no_breaker
    mutations: deny
    allowedCommands: [git, python3]
    allowedDomains: [api.example.invalid, 127.0.0.1]

  granted:
    circuitBreaker: *no_breaker
    version: "2"
    capabilities:
      - {id: docs, capability: file.*, effects: [read, mutate], target: docs/*, principal: "agent:*"}
      - {id: old, capability: file.write, effects: [mutate], target: old/*, validUntil: "2020-01-01T00:00:00Z"}
      - {id: stale, capability: file.write, effects: [mutate], target: stale/*, policyVersion: "1"}
      - {id: once, capability: file.write, effects: [mutate], target: once/*, maxOperations: 1}
      - {id: single, capability: file.write, effects: [mutate], target: single/*, maxOperations: 1}
      - {id: orders, capability: http.post, effects: [mutate], target: $listener/orders,
         provider: {name: shop, amountMax: 500, dailyMax: 800}}
      - {id: refunds, capability: http.post, effects: [mutate], target: $listener/echo,
         provider: {name: bank, amountMax: 500, dailyMax: 800}}

  enforced:
    mode: enforced
