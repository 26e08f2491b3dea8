description: A manifest's tasks run in the order of their dependencies, and a failure blocks only its dependents.
agents: {developer: {}}
workflow:
  id: gated
  initialState: WORK
  terminalStates: [DONE, ESCALATED]
  states:
    WORK:
      role: developer
      prompt: Do as the task says.
      onEntryCommands:
        - command: echo {{taskId}} >> '${root}/order.txt'; test {{taskId}} != doomed
      transitions: {onSuccess: DONE, onFailure: ESCALATED}
    DONE: {role: developer}
    ESCALATED: {role: developer}
files:
  team/team.task-manifest.json:
    workflowId: gated
    tasks:
      - {taskId: roof, spec: roof.md, dependsOn: [walls]}
      - {taskId: doomed, spec: walls.md}
      - {taskId: orphan, spec: walls.md, dependsOn: [doomed]}
      - {taskId: walls, spec: walls.md}
  team/walls.md: Write the word brick to walls.txt.
  team/roof.md: Copy walls.txt to roof.txt.
script:
  - {purpose: work, anywhere: Write the word, replies: [{shell: echo brick > walls.txt}, {finish: Written.}]}
  - {purpose: work, replies: [{shell: cp walls.txt roof.txt}, {finish: Copied.}]}
outcomes: {doomed: escalated, walls: done, roof: done}
checks:
  each ran once, after what it needs: test "$(xargs < order.txt)" = 'doomed walls roof'
  the later task saw the earlier one's work: grep -q brick team/developer/workspace/project/roof.txt
  the status file says so: |
    test "$(tr -d ' \n"' < team/team.task-manifest.status.json)" = '{roof:done,doomed:blocked,orphan:blocked,walls:done}'
  the manager has a summary: "grep -rq 'Backlog ended: 2 of 4 done' team/shared-mailbox/mailbox/to_team_manager"
