# A commit's configs need not be one team, so each is checked alone.
- id: validate-config
  name: Validate mailcrew configs
  entry: validate-config --no-team
  language: python
  files: (^|/)config(\.[^/]+)?\.json$
  exclude: \.schema\.json$
- id: validate-workflow
  name: Validate mailcrew workflows and manifests
  entry: agent validate-workflow
  language: python
  files: (^|/|\.)(workflow|task-manifest)\.json$
