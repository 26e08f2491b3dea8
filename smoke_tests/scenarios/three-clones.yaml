description: >
  Three daemons, each with its own clones of the mailbox and the project, merge a backlog of five tasks.
  The mailbox's remote goes away for a while, the developer is killed, and the scripted QA rejects once.
workflow: dev-qa-merge
agents:
  manager: {agent: {wipLimit: 2}}
  developer: {}
  qa: {}
config:
  agent: {checkIntervalMs: 1000, customInstructionsFile: ../commands.json}
  mailbox: {repoPath: mailbox, gitSync: true}
setup: |
  git init -q --bare -b post mailbox.git
  for role in manager developer qa; do git clone -q mailbox.git team/$role/mailbox; done
project:
  README.md: "# A harbour\n"
  # Work on the dock waits here until the remote has gone and the developer has been killed.
  check.sh: |
    if [ -e dock.txt ]; then
      touch '${root}/at-the-dock'
      until [ -e '${root}/killed' ]; do sleep 0.1; done
    fi
files:
  team/commands.json: {buildSystem: {testCommand: sh check.sh}}
  team/team.task-manifest.json:
    workflowId: dev-qa-merge
    wipLimit: 2
    tasks:
      - {taskId: quay, spec: quay.md}
      - {taskId: buoy, spec: buoy.md}
      - {taskId: dock, spec: dock.md, dependsOn: [quay]}
      - {taskId: mast, spec: mast.md, dependsOn: [buoy]}
      - {taskId: ship, spec: ship.md, dependsOn: [dock, mast]}
  team/quay.md: Write the word stone to quay.txt. No test is needed.
  team/buoy.md: Write the word orange to buoy.txt. No test is needed.
  team/dock.md: Copy quay.txt to dock.txt. No test is needed.
  team/mast.md: Copy buoy.txt to mast.txt. No test is needed.
  team/ship.md: Join dock.txt and mast.txt, in that order, into ship.txt. No test is needed.
events:
  - when: test -e at-the-dock
    do: mv mailbox.git away.git; kill -9 "$(cat team/developer/workspace/agent.lock)"; touch killed
  # The restarted developer finishes the task with no remote, and its hand-off waits in its clone.
  - when: ls team/developer/mailbox/mailbox/to_team_qa/normal/*verification_dock* && grep -q git_sync_failed team/qa/logs/agent.log
    do: mv away.git mailbox.git
script:
  - {purpose: work, anywhere: has come back, replies: [{shell: echo orange > buoy.txt}, {finish: Repainted.}]}
  - {purpose: work, anywhere: +purple, replies: [{finish: {summary: The buoy is not orange., verdict: reject}}]}
  - {purpose: work, anywhere: Review this commit, replies: [{shell: cat *.txt}, {finish: {summary: Looked at it., verdict: approve}}]}
  - {purpose: work, anywhere: "Task quay:", replies: [{shell: echo stone > quay.txt}, {finish: Built.}]}
  - {purpose: work, anywhere: "Task buoy:", replies: [{shell: echo purple > buoy.txt}, {finish: Painted.}]}
  - {purpose: work, anywhere: "Task dock:", replies: [{shell: cp quay.txt dock.txt}, {finish: Built.}]}
  - {purpose: work, anywhere: "Task mast:", replies: [{shell: cp buoy.txt mast.txt}, {finish: Built.}]}
  - {purpose: work, anywhere: "Task ship:", replies: [{shell: cat dock.txt mast.txt > ship.txt}, {finish: Built.}]}
prompts: ["The buoy is not orange."]
unasked: [evaluate]
outcomes: {quay: done, buoy: done, dock: done, mast: done, ship: done}
checks:
  the last task built on all the others: test "$(git -C project.git show trunk:ship.txt | xargs)" = 'stone orange'
  each task was merged once: |
    test "$(git -C project.git log --first-parent --format=%s trunk | sed -n 's|Merge task/||p' | sort | xargs)" = 'buoy dock mast quay ship'
  the status file says done: test "$(grep -c '"done"' team/team.task-manifest.status.json)" = 5
  the developer died in a step and was restarted: grep -q 'developer .* The agent died during' team.log
