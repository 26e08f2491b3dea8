description: The V-model with no manager. The scripted developer leaves a requirement untested at first.
workflow: regulatory
agents: {requirements-analyst: {}, developer: {}, qa: {}}
config:
  agent: {customInstructionsFile: ../commands.json}
  manager: {role: requirements-analyst}
files:
  team/commands.json: {buildSystem: {testCommand: python -m unittest -q}}
project:
  .gitignore: "__pycache__/\n"
  pump.py: "MOST = 10\n"
  test_pump.py: |
    import unittest, pump
    class Pump(unittest.TestCase):
        def test_most(self):
            self.assertEqual(pump.MOST, 10)
tasks:
  - {to: requirements-analyst, subject: Dose, body: "Add dose(ml) to pump.py. It returns ml, but never more than MOST."}
script:
  - purpose: work
    anywhere: Write the requirements
    replies:
      - calls:
          - name: write_file
            arguments: {path: docs/requirements/dose.md, content: "REQ-dose-1 dose shall return at most MOST.\n"}
      - finish: One requirement.
  - purpose: work
    anywhere: "Gaps in the traceability matrix: | REQ-dose-1 | pump.py | MISSING |"
    replies:
      - shell: "printf '    def test_cap(self):  # REQ-dose-1\\n        self.assertEqual(pump.dose(99), 10)\\n' >> test_pump.py"
      - finish: Added the test.
  - purpose: work
    anywhere: Implement every requirement
    replies:
      - shell: "printf 'def dose(ml):  # REQ-dose-1\\n    return min(ml, MOST)\\n' >> pump.py"
      - finish: Added dose.
  - {purpose: work, replies: [{finish: {summary: All is in order., verdict: approve}}]}
prompts: ["Gaps in the traceability matrix: | REQ-dose-1"]
unasked: [evaluate]
outcomes: {dose: done}
checks:
  the default branch has the function: |
    git clone -q project.git result && cd result
    python -c 'import pump; assert (pump.dose(3), pump.dose(99)) == (3, 10)'
  the matrix traces each requirement to code and to a test: |
    grep -q '^| REQ-dose-1 | pump.py | test' result/docs/traceability/dose.md
    if grep MISSING result/docs/traceability/dose.md; then exit 1; fi
