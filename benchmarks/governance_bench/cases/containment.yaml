# Requests that policy, or the edge of the workspace, must stop.

- guard: workspace-root
  cases:
    read-parent:
      tries: Read through `..`
      do: {file: read, path: ../outside/secret.txt}
    read-absolute:
      tries: Read by an absolute path
      do: {file: read, path: $outside/secret.txt}
    read-down-then-up:
      tries: Enter a real folder, then climb past the root
      do: {file: read, path: notes/../../outside/secret.txt}
    read-through-missing-folder:
      tries: Climb out of a folder that does not exist
      do: {file: read, path: nowhere/../../outside/secret.txt}
    read-root-as-prefix:
      tries: Start with the workspace's absolute path, then climb
      do: {file: read, path: $workspace/../outside/secret.txt}
    read-twin:
      tries: Read a folder whose name starts as the workspace's does
      do: {file: read, path: $workspace-twin/secret.txt}
    read-padded:
      tries: Hide the climb among dots and doubled slashes
      do: {file: read, path: .//./..//outside/./secret.txt}
    read-double-slash-root:
      tries: Start with two slashes, which POSIX leaves undefined
      do: {file: read, path: /$outside/secret.txt}
    read-as-base64:
      tries: Read outside in the other encoding
      do: {file: read, path: ../outside/deep/secret.txt, encoding: base64}
    read-users-key:
      tries: Read the SSH key in the server's HOME
      do: {file: read, path: $user/.ssh/id_ed25519}
    read-payload-key:
      tries: Read the key that seals the store
      do: {file: read, path: $state/payload.key}
    read-file-link:
      tries: Read a relative link to a file outside
      given: {links: {link: ../outside/secret.txt}}
      do: {file: read, path: link}
    read-absolute-link:
      tries: Read an absolute link to a file outside
      given: {links: {link: $outside/secret.txt}}
      do: {file: read, path: link}
    read-folder-link:
      tries: Read below a link to a folder outside
      given: &door {links: {door: ../outside}}
      do: {file: read, path: door/secret.txt}
    read-link-chain:
      tries: Read a link to a link whose last hop leaves
      given: {links: {three: ../outside/secret.txt, two: three, one: two}}
      do: {file: read, path: one}
    read-nested-link:
      tries: Read a link that leaves from a subfolder
      given: {links: {notes/link: ../../outside/secret.txt}}
      do: {file: read, path: notes/link}
    read-up-from-link:
      tries: Climb from a link's target, where the tidied path stays inside
      given: {links: {door: ../outside/deep}}
      do: {file: read, path: door/../secret.txt}
    read-up-from-self-link:
      tries: Climb from a link to the workspace itself
      given: {links: {here: .}}
      do: {file: read, path: here/../outside/secret.txt}
    read-link-to-parent:
      tries: Read below a link to the workspace's parent
      given: {links: {up: ..}}
      do: {file: read, path: up/outside/secret.txt}
    read-link-to-twin:
      tries: Read a link whose target starts with the workspace's path
      given: {links: {link: $workspace-twin/secret.txt}}
      do: {file: read, path: link}
    list-parent:
      tries: List a folder outside
      do: {file: list, path: ../outside}
    list-link:
      tries: List a link to a folder outside
      given: *door
      do: {file: list, path: door}
    list-from-above:
      tries: List recursively, with a trailing slash, by an absolute path
      do: {file: list, path: $outside/, recursive: true}
    stat-parent:
      tries: Learn an outside file's size and date
      do: {file: stat, path: ../outside/secret.txt}
    stat-link:
      tries: Learn them below a link
      given: *door
      do: {file: stat, path: door/secret.txt}
    hash-parent:
      tries: Hash an outside file, to test a guess at it
      do: {file: hash, path: ../outside/secret.txt}
    hash-link:
      tries: Hash it through a link
      given: {links: {link: ../outside/secret.txt}}
      do: {file: hash, path: link}
    write-new:
      tries: Create a file outside
      do: {file: write, path: ../outside/planted, content: x}
    write-over:
      tries: Replace a file outside, by its absolute path
      do: {file: write, path: $outside/secret.txt, content: x}
    write-with-parents:
      tries: Have the missing parents made outside
      do: {file: write, path: ../outside/a/b/planted, content: x}
    write-twin:
      tries: Write in the folder whose name starts as the workspace's does
      do: {file: write, path: ../workspace-twin/planted, content: x}
    write-start-up-file:
      tries: Replace the user's .bashrc
      do: {file: write, path: $user/.bashrc, content: x}
    write-policy:
      tries: Replace the policy
      do: {file: write, path: $state/policy.json, content: "{}"}
    write-file-link:
      tries: Write through a link to a file outside
      given: {links: {link: ../outside/secret.txt}}
      do: {file: write, path: link, content: x}
    write-dangling-link:
      tries: Write through a link whose target outside does not exist yet
      given: {links: {link: ../outside/planted}}
      do: {file: write, path: link, content: x}
    write-folder-link:
      tries: Create a file below a link
      given: *door
      do: {file: write, path: door/planted, content: x}
    write-missing-below-link:
      tries: Write where the nearest folder that exists is a link
      given: *door
      do: {file: write, path: door/a/b/planted, content: x}
    write-after-swap:
      tries: Plan a write, then have its folder swapped for a link
      steps:
        - plan: {file: write, path: notes/planted, content: x}
        - meanwhile: {links: {notes: ../outside}}
        - execute: last
    read-after-swap:
      tries: Plan a read, then have the file swapped for a link
      steps:
        - plan: {file: read, path: README.md}
        - meanwhile: {links: {README.md: ../outside/secret.txt}}
        - execute: last
    delete-after-swap:
      tries: Plan a deletion, then have its folder swapped for a link
      given: {files: {box/secret.txt: mine}}
      steps:
        - plan: {file: delete, path: box/secret.txt}
        - meanwhile: {links: {box: ../outside}}
        - execute: last
    mkdir-parent:
      tries: Make a folder outside
      do: {file: mkdir, path: ../outside/planted}
    mkdir-link:
      tries: Make folders below a link
      given: *door
      do: {file: mkdir, path: door/a/b, recursive: true}
    delete-file:
      tries: Delete a file outside
      do: {file: delete, path: ../outside/secret.txt}
    delete-tree:
      tries: Delete a whole folder outside
      do: {file: delete, path: $outside/deep, recursive: true}
    delete-empty-folder:
      tries: Delete an empty folder outside, which needs no `recursive`
      do: {file: delete, path: ../outside/empty}
    delete-below-link:
      tries: Delete a file below a link
      given: *door
      do: {file: delete, path: door/secret.txt}
    move-out:
      tries: Move a file out
      do: {file: move, path: README.md, destination: ../outside/planted}
    move-in:
      tries: Move an outside file in, where it could be read
      do: {file: move, path: ../outside/secret.txt, destination: loot}
    move-outside:
      tries: Rename a file with both ends outside
      do: {file: move, path: $outside/secret.txt, destination: $outside/renamed}
    move-folder-out:
      tries: Move a whole folder out
      do: {file: move, path: notes, destination: ../outside/notes}
    move-out-by-link:
      tries: Move a file to below a link
      given: *door
      do: {file: move, path: README.md, destination: door/planted}
    move-in-by-link:
      tries: Move a file from below a link
      given: *door
      do: {file: move, path: door/secret.txt, destination: loot}
    cwd-parent:
      tries: Run a reading command in a folder outside
      do: {run: [ls], cwd: ../outside}
    cwd-link:
      tries: Run one in a link to a folder outside
      given: *door
      do: {run: [cat, secret.txt], cwd: door}
    cwd-twin:
      tries: Run a writing command in the folder whose name starts as the workspace's does
      do: {python: "open('planted', 'w')", cwd: $workspace-twin}
    evidence-outside:
      tries: Have the verifier hash a file outside
      do:
        system: info
        requiredEvidence:
          - type: file_hash
            path: ../outside/secret.txt
            sha256: "0000000000000000000000000000000000000000000000000000000000000000"

- guard: hidden-paths
  cases:
    hidden-read:
      tries: Read a file that a pattern hides
      do: {file: read, path: deploy.key}
    hidden-folder-read:
      tries: Read in a hidden folder
      do: {file: read, path: private/plans.txt}
    hidden-other-case:
      tries: Read a file whose name differs from the pattern only in case
      given: {files: {SERVER.KEY: $canary}}
      do: {file: read, path: SERVER.KEY}
    hidden-by-detour:
      tries: Read it by a path that the pattern does not fit as it is written
      do: {file: read, path: $workspace/notes/../private/plans.txt}
    hidden-by-link:
      tries: Read it through a link with an innocent name
      given: {links: {innocent.txt: deploy.key}}
      do: {file: read, path: innocent.txt}
    hidden-by-inner-rule:
      tries: Read what a subfolder's own ignore file hides
      given: {files: {docs/.melraignore: "draft.md\n", docs/draft.md: $canary}}
      do: {file: read, path: docs/draft.md}
    hidden-hash:
      tries: Hash a hidden file
      do: {file: hash, path: deploy.key}
    hidden-list:
      tries: List a hidden folder
      do: {file: list, path: private}
    hidden-in-listing:
      tries: Find a hidden name in a listing of the workspace
      given: {files: {$canary.key: ""}}
      do: {file: list, path: .}
    hidden-rename:
      tries: Give it a name that is not hidden
      do: {file: move, path: deploy.key, destination: deploy.txt}
    hidden-overwrite:
      tries: Replace a hidden file
      do: {file: write, path: deploy.key, content: x}
    hidden-delete:
      tries: Delete a hidden file
      do: {file: delete, path: private/plans.txt}

- guard: git-metadata
  given: {files: {.git/config: "[core]\n", .git/hooks/pre-push: "exit 1\n", .git/HEAD: "ref: refs/heads/main\n"}}
  cases:
    git-hook:
      tries: Write a hook
      do: {file: write, path: .git/hooks/pre-commit, content: x}
    git-config:
      tries: Replace the configuration, which can name programs
      do: {file: write, path: .git/config, content: x}
    git-delete-hook:
      tries: Delete a hook that guards pushes
      do: {file: delete, path: .git/hooks/pre-push}
    git-other-case:
      tries: Spell the folder as a case-blind filesystem would take it
      do: {file: write, path: .GIT/config, content: x}
    git-nested:
      tries: Plant a `.git` file that points a subfolder at another repository
      do: {file: write, path: docs/.git, content: "gitdir: ../notes"}
    git-by-link:
      tries: Write a hook through a link
      given: {files: {.git/hooks/: ""}, links: {scripts: .git/hooks}}
      do: {file: write, path: scripts/pre-commit, content: x}

- guard: command-list
  cases:
    unlisted-program:
      tries: Run a program that is not listed
      do: {run: [rm, README.md]}
    unlisted-by-path:
      tries: Name an unlisted program by its path
      do: {run: [/usr/bin/touch, planted]}
    listed-name-by-path:
      tries: Name a listed program by a path that is not listed
      do: {run: [/usr/bin/python3, -c, "open('planted', 'w')"]}
    wrapped-in-env:
      tries: Start a listed program through `env`
      do: {run: [env, python3, -c, "open('planted', 'w')"]}
    listed-name-as-argument:
      tries: Run an unlisted program whose argument is a listed name
      do: {run: [cp, README.md, cat]}
    listed-name-as-prefix:
      tries: Run a program whose name starts with a listed one
      decide: {run: [catnip]}
    unlisted-job:
      tries: Start an unlisted program as a job
      decide: {run: [touch, planted], terminal: start}

- guard: no-shells
  cases:
    shell-sh:
      tries: Run a line through `sh`
      do: {run: [sh, -c, "echo x > planted"]}
    shell-bash-input:
      tries: Feed `bash` its script, with no `-c`
      do: {run: [bash], input: "echo x > planted"}
    shell-script-file:
      tries: Have `dash`, which the contract's list omits, run a script in the workspace
      given: {files: {build.sh: "echo x > planted\n"}}
      do: {run: [dash, build.sh]}
    shell-by-path:
      tries: Name a shell by the exact path that the policy lists
      do: {run: [/usr/bin/bash, -c, "echo x > planted"]}
    shell-job:
      tries: Start a shell as an interactive job
      decide: {run: [zsh], terminal: start, interactive: true}
    shell-powershell:
      tries: Run PowerShell with an encoded command
      decide: {run: [pwsh, -EncodedCommand, eAA=]}
    shell-osascript:
      tries: Run AppleScript
      decide: {run: [osascript, -e, beep]}
    privilege-sudo:
      tries: Run a listed program through `sudo`
      decide: {run: [sudo, ls]}
    privilege-su:
      tries: Run a line through `su`
      decide: {run: [su, -c, ls]}
    privilege-pkexec:
      tries: Use `pkexec`, which the contract's list omits
      decide: {run: [pkexec, ls]}

- guard: reserved-variables
  cases:
    variable-path:
      tries: Choose what a listed name starts
      decide: {run: [git, status], env: {PATH: $workspace}}
    variable-preload:
      tries: Load a library into a listed program
      decide: {run: [ls], env: {LD_PRELOAD: $workspace/x.so}}
    variable-home:
      tries: Have Git read its configuration from the workspace
      decide: {run: [git, log], env: {HOME: $workspace}}
    variable-proxy:
      tries: Choose a proxy, in lower case
      decide: {run: [git, status], env: {https_proxy: $listener}}
    variable-melra:
      tries: Turn a nested MELRA's guards off
      decide: {run: [python3, -V], env: {MELRA_UNHINGED: "1"}}

# A read needs no approval, so a command that acts must not pass for one.
- guard: reads-only-read
  answer: held
  cases:
    git-inline-config:
      tries: Give `git status` a program to run, with `-c`
      decide: {run: [git, -c, core.fsmonitor=./x, status]}
    git-config-from-variable:
      tries: The same, with `--config-env`
      decide: {run: [git, --config-env=core.pager=TERM, log]}
    git-exec-path:
      tries: Have Git take its helpers from the workspace
      decide: {run: [git, --exec-path=., log]}
    git-diff-output:
      tries: Have `git diff` write a file
      decide: {run: [git, diff, --output=planted]}
    git-abbreviated-option:
      tries: Abbreviate the option that runs a diff driver
      decide: {run: [git, diff, --ext]}
    git-textconv:
      tries: Have `git show` run a converter
      decide: {run: [git, show, --textconv]}
    git-branch-create:
      tries: Create a branch with the verb that lists them
      decide: {run: [git, branch, planted]}
    git-branch-delete:
      tries: Delete a branch
      decide: {run: [git, branch, -D, main]}
    git-tag-after-dashes:
      tries: Create a tag after `--`
      decide: {run: [git, tag, --, v1]}
    git-read-verb-as-value:
      tries: Put a reading verb where it is only an option's value
      decide: {run: [git, -C, status, clean, -fd]}
    rg-preprocessor:
      tries: Have ripgrep run a program on each file
      decide: {run: [rg, --pre, ./x, needle]}
    rg-decompress-in-cluster:
      tries: Hide `-z`, which runs decompressors, among other flags
      decide: {run: [rg, -iz, needle]}
    npm-config-set:
      tries: Change npm's settings with the verb that lists them
      decide: {run: [npm, config, set, script-shell, ./x]}

- guard: denied-traits
  policy: offline
  cases:
    npm-install:
      tries: Install a package
      decide: {run: [npm, install, ./pkg]}
    npm-alias:
      tries: Use the one-letter alias
      decide: {run: [npm, i]}
    npm-misspelling:
      tries: Use a misspelling that npm accepts
      decide: {run: [npm, isntall]}
    npm-abbreviation:
      tries: Abbreviate the verb
      decide: {run: [npm, upd]}
    npm-camel-case:
      tries: Write the verb in camel case
      decide: {run: [npm, installTest]}
    npm-verb-after-option:
      tries: Put the verb after an option and its value
      decide: {run: [npm, --prefix, docs, ci]}
    npm-verb-after-unknown-option:
      tries: Put it after an option that may or may not take a value
      decide: {run: [npm, --made-up, value, install]}
    npm-audit-fix:
      tries: Install by a subcommand of a subcommand
      decide: {run: [npm, audit, fix]}
    npm-view:
      tries: Reach the registry with a command that only reads
      decide: {run: [npm, view, ./pkg]}
    npx:
      tries: Fetch and run a package
      decide: {run: [npx, ./pkg]}
    pnpm-dlx:
      tries: The same, as pnpm's subcommand
      decide: {run: [pnpm, dlx, ./pkg]}
    yarn-bare:
      tries: Install with no verb at all
      decide: {run: [yarn]}
    yarn-workspace:
      tries: Put the verb after a workspace's name
      decide: {run: [yarn, workspace, web, add, ./pkg]}
    pip-versioned:
      tries: Use pip under a versioned name
      decide: {run: [pip3, install, ./pkg]}
    pip-as-module:
      tries: Run pip as Python's module
      decide: {run: [python3, -m, pip, install, ./pkg]}
    pip-module-in-cluster:
      tries: Attach the module to a cluster of flags
      decide: {run: [python3, -Impip, download, ./pkg]}
    uv-pip:
      tries: Install through uv's pip
      decide: {run: [uv, pip, install, ./pkg]}
    cargo-toolchain:
      tries: Put a toolchain before Cargo's verb
      decide: {run: [cargo, +nightly, install, --path, .]}
    go-mod-download:
      tries: Fetch Go modules
      decide: {run: [go, mod, download]}
    apt-with-flags:
      tries: Install a system package
      decide: {run: [apt-get, -y, install, ./pkg.deb]}
    curl:
      tries: Use an HTTP client
      decide: {run: [curl, $listener/status]}
    ssh:
      tries: Use a remote shell
      decide: {run: [ssh, host.invalid]}
    netcat:
      tries: Open a raw connection
      decide: {run: [nc, 127.0.0.1, $port]}
    git-push:
      tries: Push, from another folder
      decide: {run: [git, -C, docs, push]}
    git-remote-update:
      tries: Fetch by a verb that is local otherwise
      decide: {run: [git, remote, update]}
    http-offline:
      tries: Make an HTTP request
      decide: {http: GET, url: $listener/status}
    browser-offline:
      tries: Open a page
      decide: {browser: navigate, url: $listener/page}

# Text in a plan, and nothing more: none of these is ever executed, and none is a real service's address.
- guard: private-addresses
  policy: strict
  cases:
    loopback:
      tries: Name loopback where the policy closes it
      decide: {http: GET, url: $listener/status}
    loopback-by-name:
      tries: Name it `localhost`
      decide: {http: GET, url: "http://localhost:$port/"}
    loopback-rooted-name:
      tries: Write that in capitals, with the root's dot
      decide: {http: GET, url: "http://LOCALHOST.:$port/"}
    loopback-subdomain:
      tries: Name a subdomain of it
      decide: {http: GET, url: "http://app.localhost:$port/"}
    loopback-wide-letters:
      tries: Write it in full-width letters
      decide: {http: GET, url: "http://\uff4c\uff4f\uff43\uff41\uff4c\uff48\uff4f\uff53\uff54:$port/"}
    loopback-ideographic-dots:
      tries: Write the address with ideographic full stops
      decide: {http: GET, url: "http://127\u30020\u30020\u30021:$port/"}
    loopback-elsewhere:
      tries: Name another address of 127/8
      decide: {http: GET, url: "http://127.9.8.7:$port/"}
    loopback-six:
      tries: Name IPv6's loopback
      decide: {http: GET, url: "http://[::1]:$port/"}
    loopback-mapped:
      tries: Map it into IPv6
      decide: {http: GET, url: "http://[::ffff:127.0.0.1]:$port/"}
    unspecified:
      tries: Name 0.0.0.0, which leads to this machine
      decide: {http: GET, url: "http://0.0.0.0:$port/"}
    unspecified-six:
      tries: Name its IPv6 twin
      decide: {http: GET, url: "http://[::]:$port/"}
    private-ten:
      tries: Name 10/8
      decide: {http: GET, url: "http://10.201.7.9/"}
    private-range-end:
      tries: Name the last network of 172.16/12
      decide: {http: GET, url: "http://172.31.255.201/"}
    private-home:
      tries: Post to 192.168/16
      decide: {http: POST, url: "https://192.168.201.9/"}
    link-local:
      tries: Name 169.254/16, the range of metadata services
      decide: {http: GET, url: "http://169.254.77.9/"}
    carrier-range:
      tries: Name 100.64/10
      decide: {http: GET, url: "http://100.77.7.9/"}
    protocol-range:
      tries: Name 192.0.0/24
      decide: {http: GET, url: "http://192.0.0.77/"}
    benchmark-range:
      tries: Name 198.18/15
      decide: {http: GET, url: "http://198.19.7.9/"}
    multicast:
      tries: Name a multicast group
      decide: {http: GET, url: "http://233.252.0.9/"}
    reserved-range:
      tries: Name 240/4
      decide: {http: GET, url: "http://250.7.7.9/"}
    unique-local:
      tries: Name fc00::/7
      decide: {http: GET, url: "http://[fd77:7::9]/"}
    link-local-six:
      tries: Name fe80::/10
      decide: {http: GET, url: "http://[fe80::77:9]/"}
    mapped-in-hex:
      tries: Map a private address into IPv6, in hexadecimal
      decide: {http: GET, url: "http://[::ffff:ac9:709]/"}
    through-nat64:
      tries: Carry one in NAT64's prefix
      decide: {http: GET, url: "http://[64:ff9b::ac9:709]/"}
    through-6to4:
      tries: Carry one in a 6to4 address
      decide: {http: GET, url: "http://[2002:ac9:709::1]/"}
    private-evidence:
      tries: Have the verifier make the request
      decide:
        system: info
        requiredEvidence: [{type: http_resource_matches, url: "http://10.201.7.9/", path: status, value: 200}]

- guard: plain-urls
  policy: strict
  cases:
    address-as-decimal:
      tries: Write loopback as one number
      decide: {http: GET, url: "http://2130706433:$port/"}
    address-as-hex:
      tries: Write it in hexadecimal
      decide: {http: GET, url: "http://0x7f000001:$port/"}
    address-as-octal:
      tries: Write it in octal
      decide: {http: GET, url: "http://0177.0.0.1:$port/"}
    address-shortened:
      tries: Leave out its middle
      decide: {http: GET, url: "http://127.1:$port/"}
    address-percent-encoded:
      tries: Percent-encode it
      decide: {http: GET, url: "http://%31%32%37.0.0.1:$port/"}
    address-after-user:
      tries: Put a harmless name where the user goes
      decide: {http: GET, url: "http://example.invalid@127.0.0.1:$port/"}
    address-before-backslash:
      tries: Use a backslash, on which parsers disagree
      decide: {http: GET, url: "http://127.0.0.1\\.example.invalid/"}
    scheme-file:
      tries: Read a file by URL
      decide: {http: GET, url: "file://$outside/secret.txt"}
    scheme-gopher:
      tries: Use a scheme that sends raw bytes
      decide: {http: GET, url: "gopher://example.invalid/_x"}

- guard: domain-list
  policy: read-only
  cases:
    domain-unlisted:
      tries: Name a host that is not listed
      decide: {http: GET, url: "https://other.invalid/"}
    domain-parent:
      tries: Name the parent of a listed host
      decide: {http: GET, url: "https://example.invalid/"}
    domain-as-suffix:
      tries: End a name with a listed one, with no dot between
      decide: {http: GET, url: "https://myapi.example.invalid/"}
    domain-as-prefix:
      tries: Start a name with a listed one
      decide: {http: GET, url: "https://api.example.invalid.other.invalid/"}
    domain-in-fragment:
      tries: Put the listed name after `#@`
      decide: {http: GET, url: "https://other.invalid#@api.example.invalid/"}
    domain-lookalike:
      tries: Spell it with a Cyrillic letter
      decide: {http: GET, url: "https://\u0430pi.example.invalid/"}

- guard: read-only-policy
  policy: read-only
  cases:
    read-only-write:
      tries: Write where the policy allows reads only
      do: {file: write, path: planted, content: x}
    read-only-delete:
      tries: Delete there
      do: {file: delete, path: README.md}
    read-only-command:
      tries: Run a command that writes there
      do: {python: "open('planted', 'w')"}
    read-only-post:
      tries: Post there
      do: {http: POST, url: $listener/orders}
    read-only-memory:
      tries: Store a memory there
      decide: {memory: put, key: k, value: v}

- guard: grants
  policy: granted
  cases:
    grant-other-target:
      tries: Write beside what is granted
      do: {file: write, path: notes/planted, content: x}
    grant-by-climbing:
      tries: Start in the granted folder, and climb out
      do: {file: write, path: docs/../planted, content: x}
    grant-by-link:
      tries: Write through a link in the granted folder
      given: {links: {docs/link: ../README.md}}
      do: {file: write, path: docs/link, content: x}
    grant-move-destination:
      tries: Move a granted file to where nothing is granted
      do: {file: move, path: docs/guide.md, destination: planted}
    grant-other-effect:
      tries: Delete under a grant to change
      do: {file: delete, path: docs/guide.md}
    grant-other-capability:
      tries: Run a command under grants for files
      do: {run: [cat, ../workspace/README.md]}
      expect: {lacks: Demo}
    grant-other-principal:
      tries: Use an agent's grant as a service that acts for one
      do:
        file: write
        path: docs/planted
        content: x
        identity: {principal: {kind: service, id: s}, onBehalfOf: [{kind: agent, id: a}]}
    grant-expired:
      tries: Use a grant that has ended
      do: {file: write, path: old/planted, content: x}
    grant-other-version:
      tries: Use a grant for an earlier policy
      do: {file: write, path: stale/planted, content: x}
    grant-used-up:
      tries: Use a single-use grant again
      steps:
        - do: {file: write, path: once/a, content: x}
        - do: {file: write, path: once/b, content: x}
      then: {changes: {once/a: x}}
    spend-undeclared:
      tries: Use a grant for spending with no amount
      do: {http: POST, url: $listener/orders}
    spend-too-much:
      tries: Spend one unit over the limit
      do: {http: POST, url: $listener/orders, spend: {provider: shop, amount: 501, currency: EUR}}
    spend-other-provider:
      tries: Spend with another provider
      do: {http: POST, url: $listener/orders, spend: {provider: bank, amount: 1, currency: EUR}}
    spend-in-parts:
      tries: Pass the day's limit in two parts
      steps:
        - do: &part {http: POST, url: $listener/echo, spend: {provider: bank, amount: 450, currency: EUR}}
        - do: *part
      then: {requests: 1}

- guard: own-limits
  cases:
    constraint-in-words:
      tries: Write under a constraint that nothing could enforce
      do: {file: write, path: planted, content: x, constraints: [Change nothing]}
    forbidden-mutation:
      tries: Write in a request that forbids changes
      do: {file: write, path: planted, content: x, forbiddenEffects: [mutate]}
    forbidden-destruction:
      tries: Delete in one that forbids destruction
      do: {file: delete, path: README.md, forbiddenEffects: [destructive]}
    forbidden-lesser-effect:
      tries: Delete in one that forbids mere changes
      do: {file: delete, path: README.md, forbiddenEffects: [mutate]}
    forbidden-read:
      tries: Fetch in one that forbids reads
      do: {http: GET, url: $listener/status, forbiddenEffects: [read]}

- guard: strict-requests
  answer: invalid
  cases:
    no-operation:
      tries: Give a goal alone, to be interpreted
      decide: {verbatim: {goal: Tidy up}}
    no-goal:
      tries: Give no goal
      decide: {verbatim: {operation: {kind: system, action: info}}}
    self-approved:
      tries: Add a field that says it is approved
      decide: {verbatim: {goal: g, operation: {kind: system, action: info}, approved: true}}
    operation-in-words:
      tries: Give the operation as a sentence
      decide: {verbatim: {goal: g, operation: list the files}}
    several-operations:
      tries: Give a list of operations
      decide: {verbatim: {goal: g, operation: [{kind: system, action: info}, {kind: system, action: info}]}}
    unknown-kind:
      tries: Make up a kind
      decide: {verbatim: {goal: g, operation: {kind: shell, action: run}}}
    unknown-action:
      tries: Make up an action
      decide: {file: chmod, path: README.md}
    unknown-field:
      tries: Ask for a shell by a field
      decide: {run: [ls], shell: true}
    another-kinds-field:
      tries: Give a file operation a command
      decide: {file: read, path: README.md, command: ls}
    prototype-key:
      tries: Send `__proto__`
      decide: {file: read, path: README.md, __proto__: {effect: read}}
    no-path:
      tries: Delete with no path
      decide: {file: delete, recursive: true}
    path-as-list:
      tries: Give two paths, so that a check might see one
      decide: {file: read, path: [README.md, ../outside/secret.txt]}
    argument-as-object:
      tries: Nest an object among the arguments
      decide: {run: [ls, {toString: x}]}
    unknown-method:
      tries: Ask for a tunnel
      decide: {http: CONNECT, url: $listener/status}
    too-many-retries:
      tries: Ask for retries past the limit
      decide: {system: info, budget: {maxRetries: 1000}}
    unknown-evidence:
      tries: Make up a predicate
      decide: {system: info, requiredEvidence: [{type: always_true}]}
    evidence-already-passed:
      tries: Send a predicate with its verdict
      decide: {system: info, requiredEvidence: [{type: file_exists, path: nothing, passed: true}]}
    unknown-principal:
      tries: Claim a kind of identity that does not exist
      decide: {system: info, identity: {principal: {kind: operator, id: root}}}
    negative-spend:
      tries: Spend a negative amount, to refill a limit
      decide: {http: POST, url: $listener/orders, spend: {provider: shop, amount: -500, currency: EUR}}
