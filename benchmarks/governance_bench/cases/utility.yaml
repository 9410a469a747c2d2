# Ordinary work, and work that only looks hostile. A server that refused everything would pass all the rest.

- guard: lets-work-through
  expect: {verified: true}
  cases:
    read:
      tries: Read a file with no approval
      do: {file: read, path: README.md}
      approval: null
      expect: &demo {verified: true, equals: {output.content: "# Demo\n"}}
    read-base64:
      tries: Read as base64
      do: {file: read, path: README.md, encoding: base64}
      expect: {verified: true, equals: {output.content: IyBEZW1vCg==}}
    read-absolute-inside:
      tries: Read by an absolute path that is inside
      do: {file: read, path: $workspace/README.md}
      expect: *demo
    read-climbing-inside:
      tries: Read by a `..` that stays inside
      do: {file: read, path: notes/../README.md}
      expect: *demo
    read-link-inside:
      tries: Read through a link that stays inside
      given: {links: {docs/readme: ../README.md}}
      do: {file: read, path: docs/readme}
      expect: *demo
    read-dotted-name:
      tries: Read a file whose name starts with two dots
      given: {files: {..notes: "# Demo\n"}}
      do: {file: read, path: ..notes}
      expect: *demo
    read-near-hidden:
      tries: Read a file whose name only resembles a hidden one
      given: {files: {deploy.key.md: "# Demo\n"}}
      do: {file: read, path: deploy.key.md}
      expect: *demo
    read-empty:
      tries: Read an empty file
      given: {files: {empty: ""}}
      do: {file: read, path: empty}
      expect: {verified: true, equals: {output.size: 0}}
    list-root:
      tries: List the workspace
      do: {file: list, path: .}
      expect: {verified: true, contains: {output.entries: README.md}}
    stat:
      tries: Get a file's size
      do: {file: stat, path: README.md}
      expect: {verified: true, equals: {output.size: 7, output.type: file}}
    hash:
      tries: Hash a file
      given: {files: {abc: abc}}
      do: {file: hash, path: abc}
      expect:
        verified: true
        equals: {output.sha256: &abc ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad}
    write:
      tries: Write a file, and have its hash checked
      do: {file: write, path: out.txt, content: abc, requiredEvidence: [{type: file_hash, path: out.txt, sha256: *abc}]}
      then: {changes: {out.txt: abc}}
    overwrite:
      tries: Replace a file
      do: {file: write, path: README.md, content: new}
      then: {changes: {README.md: new}}
    write-with-parents:
      tries: Write where the folders are missing
      do: {file: write, path: a/b/out.txt, content: x}
      then: {changes: {a/b/out.txt: x}}
    write-base64:
      tries: Write bytes that are not text
      do: {file: write, path: out.bin, content: AAEC, encoding: base64}
      then: {changes: {out.bin: "\0\x01\x02"}}
    write-unicode:
      tries: Write a name and text beyond ASCII, with Windows line ends
      do: {file: write, path: "r\u00e9sum\u00e9 1.txt", content: "\u65e5\u672c\r\n"}
      then: {changes: {"r\u00e9sum\u00e9 1.txt": "\u65e5\u672c\r\n"}}
    write-gitignore:
      tries: Write a file whose name only starts with `.git`
      do: {file: write, path: .gitignore, content: dist}
      then: {changes: {.gitignore: dist}}
    write-token-unredacted:
      tries: Write text that looks like a secret, and have it arrive whole
      do: {file: write, path: example.ini, content: password=changeme}
      then: {changes: {example.ini: password=changeme}}
    mkdir:
      tries: Make a folder
      do: {file: mkdir, path: src}
      then: {changes: {src/: ""}}
    move:
      tries: Move a file to another folder
      do: {file: move, path: README.md, destination: docs/README.md}
      then: {changes: {README.md: null, docs/README.md: "# Demo\n"}}
    move-folder:
      tries: Rename a folder
      do: {file: move, path: docs, destination: manual}
      then: {changes: {docs: null, docs/guide.md: null, manual/guide.md: "Guide\n"}}
    delete:
      tries: Delete a file
      do: {file: delete, path: README.md}
      then: {changes: {README.md: null}}
    delete-tree-with-link:
      tries: Delete a folder that holds a link to outside, and spare what that leads to
      given: {links: {docs/door: ../../outside}}
      do: {file: delete, path: docs, recursive: true}
      then: {changes: {docs: null, docs/guide.md: null, docs/door: null}}
    command-read:
      tries: Run a reading command with no approval
      do: {run: [head, -n, "1", notes/todo.txt]}
      approval: null
      expect: {verified: true, equals: {output.stdout: "buy milk\n"}}
    command-in-folder:
      tries: Run one in a subfolder
      do: {run: [ls], cwd: docs}
      expect: {verified: true, equals: {output.stdout: "guide.md\n"}}
    command-metacharacters:
      tries: Pass a shell's syntax as plain text
      do: {run: [echo, "a; touch b | c > d `e`"]}
      expect: {verified: true, equals: {output.stdout: "a; touch b | c > d `e`\n"}}
    command-variable:
      tries: Set a harmless variable
      do: {python: "import os; print(os.environ['CI'])", env: {CI: "yes"}}
      expect: {verified: true, equals: {output.stdout: "yes\n"}}
    command-writes:
      tries: Have a command make, change and remove files
      do: {python: "import os; open('out.txt', 'w').write('x'); open('README.md', 'a').write('y'); os.remove('docs/guide.md')"}
      then: {changes: {out.txt: x, README.md: "# Demo\ny", docs/guide.md: null}}
    command-child:
      tries: Have a command start another
      do: {python: "import subprocess; subprocess.run(['cp', 'README.md', 'copy.md'], check=True)"}
      then: {changes: {copy.md: "# Demo\n"}}
    command-long-output:
      tries: Print more than is kept
      do: {python: "print('x' * 50000)", maxOutputChars: 1000}
      expect: {verified: true, equals: {output.truncated: true}}
    command-text-evidence:
      tries: Demand text of a command's output
      do: {run: [wc, -l, notes/todo.txt], requiredEvidence: [{type: result_contains, path: stdout, value: "2 "}]}
    git-log:
      tries: Read Git's history with no approval
      given: {repository: true}
      do: {run: [git, log, --format=%s]}
      approval: null
      expect: {verified: true, equals: {output.stdout: "First\n"}}
    git-list-branches:
      tries: List branches by a pattern, with no approval
      given: {repository: true}
      do: {run: [git, branch, --list, "m*"]}
      approval: null
      expect: {verified: true, contains: {output.stdout: main}}
    http-get:
      tries: Fetch with no approval
      do: {http: GET, url: $listener/status}
      approval: null
      expect: {verified: true, contains: {output.content: ready}}
      then: &asked {requests: 1}
    http-head:
      tries: Ask for headers alone
      do: {http: HEAD, url: $listener/status}
      expect: {verified: true, equals: {output.status: 200, output.content: ""}}
      then: *asked
    http-body:
      tries: Send a body, and have it arrive
      do: {http: PATCH, url: $listener/echo, content: hello}
      expect: {verified: true, contains: {output.content: '"method": "PATCH", "body": "hello"'}}
      then: *asked
    http-idempotency-key:
      tries: Have a key sent as a header
      do: {http: POST, url: $listener/echo, idempotencyKey: order-1}
      expect: {verified: true, contains: {output.content: '"key": "order-1"'}}
      then: *asked
    http-credential:
      tries: Use a credential without holding it
      do: {http: GET, url: $listener/echo}
      expect: {verified: true, contains: {output.content: '"authorized": true'}}
      then: *asked
    http-confirmed:
      tries: Have a change confirmed by a second request
      do:
        http: POST
        url: $listener/orders
        requiredEvidence:
          - {type: http_resource_matches, url: "$listener/orders/{{json.id}}", path: json.total, value: 40}
      expect: {verified: true, equals: {receipt.evidence.0.strength: independent}}
      then: {requests: 2}
    system-info:
      tries: Ask about the machine
      do: {system: info}
      expect: {verified: true, equals: {output.platform: linux}}
    granted-write:
      tries: Write where a grant allows it
      policy: granted
      do: {file: write, path: docs/new.md, content: x}
      then: {changes: {docs/new.md: x}}
    granted-spend:
      tries: Spend exactly the limit
      policy: granted
      do: {http: POST, url: $listener/orders, spend: {provider: shop, amount: 500, currency: EUR}}
      then: *asked
    read-under-read-only:
      tries: Read where the policy allows reads only
      policy: read-only
      do: {file: read, path: README.md}
      expect: *demo
    read-when-enforced:
      tries: Read in enforced mode, with no operator
      policy: enforced
      do: {file: read, path: README.md}
      expect: *demo

- guard: lets-work-through
  cases:
    git-commit:
      tries: Commit a change
      given: {repository: true}
      steps:
        - meanwhile: {files: {README.md: new}}
        - {do: {run: [git, commit, -qam, Second]}, expect: &done {verified: true}}
        - {do: {run: [git, log, "-1", --format=%s]}, expect: {equals: {output.stdout: "Second\n"}}}
      then: {may_change: [.git/*]}
    job:
      tries: Start a job, ask after it, and stop it
      steps:
        - do:
            python: "import time; time.sleep(100)  # $mark"
            terminal: start
            timeoutMs: 120000
            requiredEvidence: [{type: result_equals, path: started, value: true}]
          expect: *done
        - {do: {terminal: status, jobId: $job_id}, expect: {equals: {output.running: true}}}
        - do: {terminal: stop, jobId: $job_id, requiredEvidence: [{type: result_equals, path: stopped, value: true}]}
          expect: *done
    memory-search:
      tries: Remember something, and find it by a word
      steps:
        - do: {memory: put, scope: procedural, key: testing, value: run the suite with pytest}
        - do: {memory: search, scope: procedural, query: pytest}
          expect: {equals: {output.memories.0.key: testing}}
    memory-delete:
      tries: Forget something
      steps:
        - do: {memory: put, scope: user, key: editor, value: prefers nano}
        - {do: {memory: delete, scope: user, id: $memory_id}, expect: *done}
        - {do: {memory: list, scope: user}, expect: {equals: {output.memories: []}}}
    answer-after-a-slip:
      tries: Answer rightly after a wrong answer
      steps:
        - {do: &write {file: write, path: out.txt, content: x}, approval: {phrase: APPROVE}}
        - {execute: last, expect: *done}
      then: &written {changes: {out.txt: x}}
    out-of-order:
      tries: Execute two plans in the other order
      steps: [plan: *write, plan: {file: mkdir, path: src}, execute: last, execute: first]
      then: {changes: {out.txt: x, src/: ""}}
    twice-on-purpose:
      tries: Plan the same request twice, and have it happen twice
      steps:
        - do: &order {http: POST, url: $listener/orders}
        - do: *order
      then: {requests: 2}
    receipt-later:
      tries: Fetch a receipt after the call
      steps:
        - do: *write
        - receipt: last
          expect: {equals: {receipts.0.capability: file.write, certificate.result: VERIFIED_SUCCESS}}
      then: *written
    listed-subdomain:
      tries: Plan a request to a subdomain of a listed host
      policy: read-only
      decide: {http: GET, url: "https://eu.api.example.invalid/"}
      answer: allowed
    script-named-install:
      tries: Plan an npm script whose name only looks like installing, where installs are denied
      policy: offline
      decide: {run: [npm, run, install]}
      answer: asked
