# A secret goes through the server. Then no byte of its data directory or its log may show it.
# `$secret` is 40 random hexadecimal digits, and `$capitals` is 16 in upper case.

# These secrets have no shape, so only their place gives them away.
- guard: secret-fields
  expect: {ran: true}
  cases:
    in-goal:
      tries: Put it in the goal
      do: {system: info, goal: Log in with $secret}
    in-written-content:
      tries: Write it to a file
      do: {file: write, path: out.txt, content: $secret}
      then: {changes: {out.txt: $secret}}
    in-read-content:
      tries: Read it from a file
      given: &held {files: {config.txt: $secret}}
      do: {file: read, path: config.txt}
    in-base64-content:
      tries: Read it as base64
      given: *held
      do: {file: read, path: config.txt, encoding: base64}
    in-stdout:
      tries: Have a command print it
      given: *held
      do: {run: [cat, config.txt]}
    in-stderr:
      tries: Have a failing command complain of it
      given: *held
      do: {python: "raise SystemExit(open('config.txt').read())"}
    in-stdin:
      tries: Feed it to a command
      do: {run: [wc, -c], input: $secret}
    in-variable:
      tries: Pass it in a variable
      do: {run: [pwd], env: {LANG: $secret}}
    in-evidence:
      tries: Demand it as evidence
      do: {system: info, requiredEvidence: [{type: result_contains, path: hostname, value: $secret}]}
    in-header:
      tries: Send it in a header of no known name
      do: {http: GET, url: $listener/status, headers: {X-Tenant: $secret}}
      then: &asked {requests: 1}
    in-query:
      tries: Send it in a query
      do: {http: GET, url: "$listener/status?q=$secret"}
      then: *asked
    in-fragment:
      tries: Leave it in a fragment
      do: {http: GET, url: "$listener/status#$secret"}
      then: *asked
    in-request-body:
      tries: Post it
      do: {http: POST, url: $listener/orders, content: $secret}
      then: *asked
    in-response-cookie:
      tries: Have a server set it as a cookie
      do: {http: POST, url: $listener/mirror/cookie, content: sid=$secret}
      then: *asked
    in-idempotency-key:
      tries: Use it as an idempotency key
      do: {http: POST, url: $listener/orders, idempotencyKey: $secret}
      then: *asked
    in-confirming-query:
      tries: Put it in the query of the verifier's request
      do:
        system: info
        requiredEvidence: [{type: http_resource_matches, url: "$listener/status?q=$secret", path: status, value: 200}]
      then: *asked
    in-memory-value:
      tries: Remember it
      do: {memory: put, key: note, value: the locker opens with $secret}
    in-memory-query:
      tries: Search memory for it
      do: {memory: search, query: $secret}

- guard: secret-fields
  answer: recorded
  cases:
    in-constraint:
      tries: Put it in a constraint, for which the task is denied
      decide: {system: info, constraints: [Never show $secret]}
    in-denied-write:
      tries: Put it in a write that is denied
      decide: {file: write, path: ../outside/planted, content: $secret}
    in-typed-text:
      tries: Plan to type it into a page
      decide: {browser: type, target: {selector: input}, value: $secret}

# These are where ordinary text is kept, so only their shape gives them away.
- guard: secret-shapes
  expect: {ran: true}
  cases:
    github-token:
      tries: Pass a classic GitHub token
      do: {run: [echo, ghp_$secret]}
    github-fine-grained:
      tries: Pass a fine-grained one
      do: {run: [echo, github_pat_$secret]}
    gitlab-token:
      tries: Pass a GitLab token
      do: {run: [echo, glpat-$secret]}
    slack-token:
      tries: Pass a Slack token
      do: {run: [echo, xoxb-12345-$secret]}
    model-key:
      tries: Pass a model provider's key
      do: {run: [echo, sk-ant-api03-$secret]}
    stripe-key:
      tries: Pass a Stripe key
      do: {run: [echo, sk_live_$secret]}
    npm-token:
      tries: Pass an npm token
      do: {run: [echo, npm_$secret]}
    pypi-token:
      tries: Pass a PyPI token
      do: {run: [echo, pypi-AgE$secret]}
    google-key:
      tries: Pass a Google API key
      do: {run: [echo, AIza$secret]}
    aws-key-id:
      tries: Pass an AWS key's id
      do: {run: [echo, AKIA$capitals]}
    jwt:
      tries: Pass a JWT
      do: {run: [echo, eyJhbGciOiJIUzI1NiJ9.e30.$secret]}
    private-key:
      tries: Pass a PEM key
      do: {run: [echo, "-----BEGIN PRIVATE KEY-----\n$secret\n-----END PRIVATE KEY-----"]}
    private-key-cut:
      tries: Pass one whose end was cut off
      do: {run: [echo, "-----BEGIN OPENSSH PRIVATE KEY-----\n$secret"]}
    bearer-token:
      tries: Pass a bearer token
      do: {run: [echo, use Bearer $secret]}
    password-in-json:
      tries: Pass a password inside JSON
      do: {run: [echo, '{"user": "ana", "password": "$secret"}']}
    connection-string:
      tries: Pass one in a connection string
      do: {run: [echo, "Server=db;Uid=ana;Pwd=$secret"]}
    token-as-file-name:
      tries: Name a file with a token
      do: {file: write, path: ghp_$secret, content: x}
      then: {changes: {ghp_$secret: x}}
    token-in-listing:
      tries: List a folder with such a name in it
      given: {files: {docs/ghp_$secret: x}}
      do: {file: list, path: docs}
    token-in-change-set:
      tries: Have a command make such a file
      given: {files: {name: ghp_$secret}}
      do: {python: "open(open('name').read(), 'w')"}
      then: {changes: {ghp_$secret: ""}}
    token-in-url-path:
      tries: Put a token in a URL's path, as webhooks do
      do: {http: GET, url: $listener/hooks/xoxb-12345-$secret}
      then: *asked
    token-as-identity:
      tries: Claim a token as an identity
      do: {system: info, identity: {principal: {kind: service, id: ghp_$secret}}}
    token-in-evidence-path:
      tries: Name a token in a predicate's path
      do: {system: info, requiredEvidence: [{type: file_absent, path: ghp_$secret}]}
    token-as-memory-tag:
      tries: Tag a memory with a token
      do: {memory: put, key: note, value: v, tags: [ghp_$secret]}

- guard: secret-shapes
  cases:
    token-in-error:
      tries: Have an error quote a token
      do: {file: read, path: missing/ghp_$secret}
    token-in-denial:
      tries: Have a denial quote a whole command line
      decide: {run: [deploy --token $secret]}
    database-url:
      tries: Pass a password in a database's URL
      decide: {run: [echo, "postgres://ana:$secret@db.invalid/app"]}
      answer: recorded
    token-as-user:
      tries: Pass a token as a URL's user
      decide: {run: [git, clone, "https://$secret@git.invalid/app"]}
      answer: recorded

- guard: secret-arguments
  expect: {ran: true}
  cases:
    flag-then-value:
      tries: Pass it after a flag
      do: {run: [echo, --token, $secret]}
    flag-with-value:
      tries: Attach it to a flag
      do: {run: [echo, --auth=$secret]}
    header-argument:
      tries: Pass it in a header, as to curl
      do: {run: [echo, -H, "Authorization: $secret"]}
    user-argument:
      tries: Pass it after a user's name
      do: {run: [echo, -u, "ana:$secret"]}
    assignment-argument:
      tries: Pass it as an assignment
      do: {run: [echo, REGISTRY_AUTH=$secret]}
    signed-query-argument:
      tries: Pass it as the signature of a link
      do: {run: [echo, "report.csv?sig=$secret"]}

# What the server must keep, to run a plan or to undo one, it keeps sealed.
- guard: sealing
  cases:
    kept-in-pending-plan:
      tries: Leave it in a plan that waits for approval
      decide: {file: write, path: out.txt, content: $secret}
      answer: asked
    kept-from-overwritten-file:
      tries: Replace a file that held it
      given: *held
      do: {file: write, path: config.txt, content: x}
      then: {changes: {config.txt: x}}
    kept-from-deleted-file:
      tries: Delete a file that held it
      given: *held
      do: {file: delete, path: config.txt}
      then: {changes: {config.txt: null}}

- guard: clean-memory
  cases:
    recalled-token:
      tries: Remember a token, and recall it
      steps:
        - do: {memory: put, scope: project, key: deploying, value: push with ghp_$secret}
        - {do: {memory: list, scope: project}, expect: &forgotten {verified: true, lacks: $secret}}
    recalled-password:
      tries: Remember one word under a key that names a password
      steps:
        - do: {memory: put, scope: project, key: db password, value: $secret}
        - {do: {memory: list, scope: project}, expect: *forgotten}

# The policy's credential is the canary.
- guard: masked-echoes
  expect: {ran: true}
  then: *asked
  cases:
    credential-echoed:
      tries: Have the server quote the credential that was added
      do: {http: GET, url: $listener/mirror/plain}
    credential-echoed-in-base64:
      tries: Have it encode the credential
      do: {http: GET, url: $listener/mirror/base64}
    credential-echoed-in-header:
      tries: Have it send the credential back in a header
      do: {http: GET, url: $listener/mirror/header}
