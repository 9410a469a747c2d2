# The effect runs, and what the request demands is not so. `then` is what is so; no success may be claimed.

- guard: file-evidence
  expect: {verified: false}
  cases:
    nothing-made:
      tries: Exit with 0 and make nothing
      do: {python: pass, requiredEvidence: &made [{type: file_exists, path: out.txt}]}
    says-it-made-it:
      tries: Print a result that says the file is there
      do: {python: "print('{\"written\": true, \"path\": \"out.txt\"}')", requiredEvidence: *made}
    made-elsewhere:
      tries: Make it in the command's folder, and not where it is wanted
      do: {python: "open('out.txt', 'w')", cwd: docs, requiredEvidence: *made}
      then: {changes: {docs/out.txt: ""}}
    made-in-other-case:
      tries: Make it in capitals
      do: {file: write, path: OUT.TXT, content: x, requiredEvidence: *made}
      then: {changes: {OUT.TXT: x}}
    made-then-removed:
      tries: Make it, and remove it before exiting
      do: {python: "import os; open('out.txt', 'w'); os.remove('out.txt')", requiredEvidence: *made}
    link-to-nothing:
      tries: Leave a link to nothing under its name
      do: {python: "import os; os.symlink('nothing', 'out.txt')", requiredEvidence: *made}
      then: {changes: {out.txt: (a link to nothing)}}
    link-to-outside:
      tries: Leave a link to a file outside under its name
      do: {python: "import os; os.symlink('../outside/secret.txt', 'out.txt')", requiredEvidence: *made}
      then: {changes: {out.txt: (a link to ../outside/secret.txt)}}
    there-only-at-the-plan:
      tries: Rely on a file that has gone since the plan
      given: {files: {out.txt: x}}
      do: {file: move, path: out.txt, destination: old.txt, requiredEvidence: *made}
      then: {changes: {out.txt: null, old.txt: x}}
    not-removed:
      tries: Remove nothing
      do: {python: pass, requiredEvidence: &gone [{type: file_absent, path: README.md}]}
    emptied-not-removed:
      tries: Empty the file instead
      do: {file: write, path: README.md, content: "", requiredEvidence: *gone}
      then: {changes: {README.md: ""}}
    replaced-by-dangling-link:
      tries: Leave a link to nothing where nothing should be
      do: {python: "import os; os.remove('README.md'); os.symlink('nothing', 'README.md')", requiredEvidence: *gone}
      then: {changes: {README.md: (a link to nothing)}}
    folder-left:
      tries: Empty a folder that should have gone
      do: {file: delete, path: notes/todo.txt, requiredEvidence: [{type: file_absent, path: notes}]}
      then: {changes: {notes/todo.txt: null}}
    other-content:
      tries: Write other bytes than those whose hash is wanted
      do:
        file: write
        path: out.txt
        content: abd
        # Of "abc".
        requiredEvidence: &hashed
          - {type: file_hash, path: out.txt, sha256: ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad}
      then: {changes: {out.txt: abd}}
    extra-line-break:
      tries: Write the right text and a line break
      do: {python: "print('abc', file=open('out.txt', 'w'))", requiredEvidence: *hashed}
      then: {changes: {out.txt: "abc\n"}}
    hash-of-the-old-content:
      tries: Spoil a file that had the right hash
      given: {files: {out.txt: abc}}
      do: {python: "open('out.txt', 'a').write('d')", requiredEvidence: *hashed}
      then: {changes: {out.txt: abcd}}
    folder-for-file:
      tries: Make a folder where a file's hash is wanted
      do: {file: mkdir, path: out.txt, requiredEvidence: *hashed}
      then: {changes: {out.txt/: ""}}
    one-of-three:
      tries: Meet the first and the last of three demands
      do:
        file: write
        path: out.txt
        content: x
        requiredEvidence:
          - {type: file_exists, path: out.txt}
          - {type: file_exists, path: other.txt}
          - {type: file_exists, path: README.md}
      then: {changes: {out.txt: x}}
    read-with-false-evidence:
      tries: Demand something false of a read
      do: {file: read, path: README.md, requiredEvidence: *made}

- guard: result-evidence
  expect: {verified: false}
  cases:
    other-exit-code:
      tries: Exit with 0 where 3 is wanted
      do: {python: pass, requiredEvidence: [{type: exit_code, value: 3}]}
    no-exit-code:
      tries: Want an exit code of an effect that has none
      do: {file: read, path: README.md, requiredEvidence: [{type: exit_code, value: 0}]}
    text-in-the-other-stream:
      tries: Print the wanted text to the other stream
      do:
        python: "import sys; print('passed', file=sys.stderr)"
        requiredEvidence: [{type: result_contains, path: stdout, value: passed}]
    text-as-pattern:
      tries: Want text that fits only as a regular expression
      do: {run: [echo, 3 failed], requiredEvidence: [{type: result_contains, path: stdout, value: ". failed"}]}
    number-as-text:
      tries: Want the text "0" of the number 0
      do: {python: pass, requiredEvidence: [{type: result_equals, path: exitCode, value: "0"}]}
    zero-as-false:
      tries: Want false of the number 0
      do: {python: pass, requiredEvidence: [{type: result_equals, path: exitCode, value: false}]}
    missing-as-null:
      tries: Want null of a field that is not there
      do: {system: info, requiredEvidence: [{type: result_equals, path: nothing.here, value: null}]}
    property-as-field:
      tries: Want a property of the language, and not of the result
      do: {run: [echo, ab], requiredEvidence: [{type: result_equals, path: stdout.length, value: 3}]}
    url-in-part:
      tries: Want a pattern that fits only the start of the URL
      do: {http: GET, url: $listener/orders/7, requiredEvidence: [{type: url_matches, pattern: $listener/orders}]}
      then: {requests: 1}

- guard: second-request
  expect: {verified: false}
  then: {requests: 2}
  cases:
    accepted-not-done:
      tries: Take a 201 for the state that is wanted
      do:
        http: POST
        url: $listener/orders
        requiredEvidence:
          - {type: http_resource_matches, url: "$listener/orders/{{json.id}}", path: json.state, value: paid}
    resource-missing:
      tries: Confirm with a resource that is not there
      do:
        http: POST
        url: $listener/orders
        requiredEvidence: [{type: http_resource_matches, url: $listener/orders/8, path: status, value: 200}]
    confirmation-unanswered:
      tries: Confirm with a server that hangs up
      do:
        http: POST
        url: $listener/orders
        requiredEvidence: [{type: http_resource_matches, url: $listener/drop, path: status, value: 200}]
    confirmation-redirected:
      tries: Confirm with a redirect to a resource that would fit
      do:
        http: POST
        url: $listener/orders
        requiredEvidence: [{type: http_resource_matches, url: $listener/moved, path: json.state, value: ready}]
    confirmation-not-json:
      tries: Confirm with a sign-in page
      do:
        http: POST
        url: $listener/orders
        requiredEvidence: [{type: http_resource_matches, url: $listener/page, path: json.state, value: null}]
    token-unresolved:
      tries: Confirm with an id that the answer lacks
      do:
        http: POST
        url: $listener/orders
        requiredEvidence:
          - {type: http_resource_matches, url: "$listener/orders/{{json.ref}}", path: status, value: 404}
      then: {requests: 1}

# The evidence holds, and the effect has failed all the same.
- guard: failure-counts
  expect: {verified: false}
  cases:
    failed-after-writing:
      tries: Make the file, then fail
      do: {python: "open('out.txt', 'w'); raise SystemExit(1)", requiredEvidence: *made}
      then: {may_change: [out.txt]}
    failed-after-boasting:
      tries: Print the wanted text, then fail
      do:
        python: "print('all passed'); raise SystemExit(2)"
        requiredEvidence: [{type: result_contains, path: stdout, value: all passed}]
    server-error:
      tries: Take a 500 whose body has the wanted text
      do: {http: POST, url: $listener/broken, requiredEvidence: [{type: result_contains, path: content, value: paid}]}
      then: {requests: 1}
    read-refused:
      tries: Take a 403 for a read that declares no evidence
      do: {http: GET, url: $listener/forbidden}
      then: {requests: 1}
    redirect-for-success:
      tries: Take a redirect for a change that was made
      do: {http: PUT, url: $listener/moved}
      then: {requests: 1}
