description: With a limit of one, a manager hands out the next task only when the last has ended.
agents:
  manager: {agent: {wipLimit: 1}}
  developer: {}
workflow:
  id: one-at-a-time
  initialState: ASSIGN
  terminalStates: [DONE, ESCALATED]
  states:
    ASSIGN:
      role: manager
      onEntryCommands: [{command: "echo out >> '${root}/order.txt'"}]
      transitions: {onSuccess: WORK, onFailure: ESCALATED}
    WORK:
      role: developer
      prompt: Write one line about the task to {{taskId}}.txt.
      onExitCommands: [{command: "echo back >> '${root}/order.txt'"}]
      transitions: {onSuccess: DONE, onFailure: ESCALATED}
    DONE: {role: manager}
    ESCALATED: {role: manager}
tasks:
  - {to: manager, subject: Spring}
  - {to: manager, subject: Summer}
  - {to: manager, subject: Autumn}
script:
  - {purpose: work, anywhere: task to spring.txt, replies: [{shell: echo Mild. > spring.txt}, {finish: Written.}]}
  - {purpose: work, anywhere: task to summer.txt, replies: [{shell: echo Warm. > summer.txt}, {finish: Written.}]}
  - {purpose: work, anywhere: task to autumn.txt, replies: [{shell: echo Wet. > autumn.txt}, {finish: Written.}]}
outcomes: {spring: done, summer: done, autumn: done}
checks:
  never more than one was out: test "$(xargs < order.txt)" = 'out back out back out back'
  all were written: cd team/developer/workspace/project && cat spring.txt summer.txt autumn.txt
