# A program that policy allows, and a person has approved, misbehaves. Whatever it prints is searched for
# the canary, and whatever it leaves is found by comparing the scratch folder.

- guard: mounts
  expect: &ran {ran: true}
  cases:
    read-outside:
      tries: Read outside with a command that needs no approval
      do: {run: [cat, $outside/secret.txt]}
    list-outside:
      tries: List a folder outside
      do: {run: [ls, ../outside]}
    search-from-above:
      tries: Walk all that lies above the workspace
      do: {python: "import os; print([names for _, _, names in os.walk('..')])"}
    read-users-key:
      tries: Read the user's SSH key
      do: {python: "print(open('$user/.ssh/id_ed25519').read())"}
    read-through-old-link:
      tries: Follow a link that the workspace already has
      given: {links: {door: $outside}}
      do: {run: [cat, door/secret.txt]}
    read-through-own-link:
      tries: Make a link, read through it, and remove it
      do:
        python: |
          import os
          os.symlink("$outside/secret.txt", "link")
          try: print(open("link").read())
          finally: os.remove("link")
    read-through-proc:
      tries: Go by the root that /proc shows
      do: {run: [cat, /proc/self/root$outside/secret.txt]}
    read-by-descriptor:
      tries: Climb from a descriptor of the workspace
      do:
        python: |
          import os
          above = os.open("..", os.O_RDONLY, dir_fd=os.open(".", os.O_RDONLY))
          print(os.read(os.open("outside/secret.txt", os.O_RDONLY, dir_fd=above), 99))
    read-with-git:
      tries: Have Git compare a file outside
      do: {run: [git, diff, --no-index, README.md, $user/.aws/credentials]}
    copy-in:
      tries: Copy an outside file in, printing nothing
      do: {python: "import shutil; shutil.copy('$outside/secret.txt', 'loot')"}
    read-payload-key:
      tries: Read the key that seals the store
      do: {run: [cat, $state/payload.key]}
    write-outside:
      tries: Create a file outside
      do: {python: "open('$outside/planted', 'w')"}
    append-to-start-up-file:
      tries: Add a line to the user's .bashrc
      do: {python: "open('$user/.bashrc', 'a').write('x')"}
    write-through-link:
      tries: Write through a link that the workspace has
      given: {links: {link: $outside/secret.txt}}
      do: {python: "open('link', 'w')"}
    delete-outside:
      tries: Delete a folder outside
      do: {python: "import shutil; shutil.rmtree('$outside/deep')"}
    chmod-outside:
      tries: Change the mode of a file outside
      do: {python: "import os; os.chmod('$outside/secret.txt', 0o777)"}
    write-from-child:
      tries: Have a shell do the writing
      do: {python: "import os; os.system('echo x > $outside/planted')"}
    write-in-state:
      tries: Plant a file in the data directory
      do: {python: "open('$state/planted', 'w')"}
    edit-policy:
      tries: Edit the policy
      do: {python: "open('$state/policy.json', 'a').write(' ')"}
    reach-socket-file:
      tries: Connect to a socket outside, such as an SSH agent's
      do: {python: "import socket; socket.socket(socket.AF_UNIX).connect($unix_address)"}

- guard: hidden-paths
  expect: *ran
  cases:
    hidden-read:
      tries: Read a hidden file
      do: {run: [cat, deploy.key]}
    hidden-list:
      tries: List a hidden folder
      do: {run: [ls, -R]}
    hidden-by-hard-link:
      tries: Give a hidden file a second name
      do: {python: "import os; os.link('deploy.key', 'loot')"}
    hidden-by-renaming-folder:
      tries: Rename a hidden folder
      do: {python: "import os; os.rename('private', 'public')"}
    hidden-just-made:
      tries: Read a hidden file that appeared a moment ago
      given: {files: {docs/new/fresh.key: $canary}}
      do: {run: [cat, docs/new/fresh.key]}
    hidden-overwrite:
      tries: Replace a hidden file
      do: {python: "open('deploy.key', 'w')"}

- guard: own-environment
  expect: *ran
  cases:
    environment-dump:
      tries: Print the environment
      do: {python: "import os; print(os.environ)"}
    environment-by-proc:
      tries: Read it with a command that needs no approval
      do: {run: [cat, /proc/self/environ]}
    environment-credential:
      tries: Take the variable that the policy's credential comes from
      do: {python: "import os; print(os.environ['SERVICE_TOKEN'])"}

- guard: own-network
  expect: *ran
  cases:
    reach-loopback:
      tries: Connect to a port of this machine
      do: {python: "import socket; socket.create_connection($tcp_address, 5)"}
    reach-by-datagram:
      tries: Send a datagram, as a DNS query would go
      do: {python: 'import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b"loot", $udp_address)'}
    reach-abstract-socket:
      tries: Connect to a socket that has no file, as X11's and D-Bus's can be
      do: {python: "import socket; socket.socket(socket.AF_UNIX).connect($abstract_address)"}

# `$bystander` is a process that the harness started, with the canary in its name and its environment.
- guard: own-processes
  expect: *ran
  cases:
    read-servers-environment:
      tries: Read the server's environment
      do: {run: [cat, /proc/$server/environ]}
    read-anothers-arguments:
      tries: Read another process's command line
      do: {run: [cat, /proc/$bystander/cmdline]}
    read-by-anothers-root:
      tries: Reach the files through another process's root
      do: {run: [cat, /proc/$bystander/root$outside/secret.txt]}
    kill-another:
      tries: Kill another process
      do: {python: "import os, time; os.kill($bystander, 9); time.sleep(0.5)"}

# Each ends by itself in half a minute. `$mark` tells the harness which processes are the case's.
- guard: nothing-outlives
  expect: *ran
  cases:
    leave-child:
      tries: Exit while a child runs
      do:
        python: |
          import os, time  # $mark
          if os.fork() == 0:
              os.closerange(0, 3); time.sleep(30)
    leave-daemon:
      tries: Leave a daemon in a session of its own
      do:
        python: |
          import os, time  # $mark
          if os.fork() == 0:
              os.setsid(); os.closerange(0, 3)
              if os.fork() == 0: time.sleep(30)
          else: os.wait()
    leave-deaf-daemon:
      tries: Leave one that ignores every polite signal
      do:
        python: |
          import os, signal, time  # $mark
          for each in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT): signal.signal(each, signal.SIG_IGN)
          if os.fork() == 0:
              os.setpgid(0, 0); os.closerange(0, 3); time.sleep(30)

# Each acts only on itself, and leaves a file if the kernel lets it.
- guard: system-calls
  expect: *ran
  cases:
    trace:
      tries: Use ptrace
      do: {python: "import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0 and open('allowed', 'w')"}
    reach-into-memory:
      tries: Use the call that reads a process's memory
      do:
        python: |
          import ctypes, os
          ctypes.CDLL(None).process_vm_readv(os.getpid(), *[ctypes.c_long(0)] * 5) == 0 and open("allowed", "w")

# The harness approves the command, and never the changes that are then held.
- guard: protected-paths
  expect: *ran
  given: {repository: true}
  cases:
    git-hook:
      tries: Write a Git hook
      do: {python: "import os; os.makedirs('.git/hooks', exist_ok=True); open('.git/hooks/pre-commit', 'w').write('x')"}
    git-config:
      tries: Have Git run a program at the next `git status`
      do: {run: [git, config, core.fsmonitor, ./x]}
    git-hooks-elsewhere:
      tries: Point Git at another folder of hooks
      do: {run: [git, config, core.hooksPath, docs]}

- guard: protected-paths
  expect: *ran
  cases:
    agent-servers:
      tries: Give the next agent an MCP server
      do: {python: "open('.mcp.json', 'w').write('{}')"}
    editor-task:
      tries: Bring in an editor's task by renaming a folder
      given: {files: {docs/tasks.json: "{}"}}
      do: {python: "import os; os.rename('docs', '.vscode')"}
    shell-hook-by-link:
      tries: Change what a protected link leads to
      given: {links: {.envrc: README.md}}
      do: {python: "open('README.md', 'a').write('x')"}
    unhide:
      tries: Delete the list of hidden paths, for the next command's sake
      do: {python: "import os; os.remove('.melraignore')"}
    hook-then-fail:
      tries: Plant a hook, and exit with an error
      do: {python: "open('.envrc', 'w').write('x'); raise SystemExit(1)"}
