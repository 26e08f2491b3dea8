description: A manager and a developer that share no folder pass a task and its report over A2A.
workflow:
  id: relay
  initialState: ASSIGN
  terminalStates: [DONE, ESCALATED]
  states:
    ASSIGN: {role: manager, prompt: "", transitions: {onSuccess: WRITE, onFailure: ESCALATED}}
    WRITE:
      role: developer
      prompt: "{{taskDescription}}"
      onExitCommands: [{command: grep -qi hello greeting.txt}]
      transitions: {onSuccess: DONE, onFailure: ESCALATED}
    DONE: {role: manager}
    ESCALATED: {role: manager}
config:
  mailbox: {repoPath: post}
  communication: {a2a: {authentication: {scheme: bearer, token: smoke-token-4711}}}
agents:
  manager:
    communication: {a2a: {serverPort: "${port:manager}"}}
    teamMembers: [{hostname: team, role: developer, uri: "a2a://127.0.0.1:${port:developer}"}]
  developer:
    communication: {a2a: {serverPort: "${port:developer}"}}
    manager: {uri: "a2a://127.0.0.1:${port:manager}"}
tasks:
  - {to: manager, subject: Greeting, body: Write the word hello to greeting.txt.}
script:
  - {purpose: work, replies: [{shell: echo hello > greeting.txt}, {finish: Wrote it.}]}
outcomes: {greeting: done}
checks:
  the hand-off came over A2A: grep -q 'WRITE. greeting' team/developer/workspace/a2a_archive/*.json
  the manager heard of the end over A2A: grep -q 'DONE. greeting' team/manager/workspace/a2a_archive/*.json
  both directions are in the audit log, and the token is not: |
    audit=team/manager/post/audit/a2a/team_manager-audit.jsonl
    grep -q '"inbound"' $audit
    grep -q '"outbound"' $audit
    ! grep -q smoke-token $audit
