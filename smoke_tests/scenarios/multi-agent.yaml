description: Two agents work side by side, and a person corrects one of them in the middle of its task.
agents: {developer: {}, researcher: {}}
project:
  warm_up.py: |
    import pathlib, time
    pathlib.Path("${root}/warming").touch()
    while not pathlib.Path("${root}/warm").exists():
        time.sleep(0.05)
tasks:
  - to: developer
    subject: Colour
    body: First run `python warm_up.py` and wait for it to end. Then write the word red to colour.txt.
  - {to: researcher, subject: Survey, body: List the project's Python files in survey.txt.}
events:
  - when: test -e warming
    do: agent tell -c team/developer/config.json colour 'Write blue, not red.'
  - when: grep -q 'Write blue' team/developer/workspace/runs/001/run.json
    do: touch warm
script:
  - purpose: work
    anywhere: survey.txt
    replies: [{shell: ls *.py > survey.txt}, {finish: Listed.}]
  - purpose: work
    since: Write blue, not red.
    replies: [{shell: echo blue > colour.txt}, {finish: Wrote blue.}]
  - purpose: work
    replies: [{shell: python warm_up.py}, {shell: echo red > colour.txt}, {finish: Wrote red.}]
outcomes: {colour: done, survey: done}
checks:
  the correction was followed: grep -qix blue team/developer/workspace/project/colour.txt
  the other agent was not disturbed: grep -q warm_up.py team/researcher/workspace/project/survey.txt
