"""A sound Agent Workflow Protocol package of three agents, to be altered and written out."""

import json

import yaml

MANIFEST = "workflow.awp.yaml"
SETTINGS, PROGRAM = "agents/scout/agent.awp.yaml", "agents/scout/agent.py"
SCHEMA = "agents/scout/workflow/output_schema/output_schema.json"


def agent_files(name, field, tools):
    properties = {field: {"type": "string"}, "confidence": {"type": "number", "minimum": 0, "maximum": 1}}
    files = {
        "agent.awp.yaml": {
            "identity": {"id": name, "role": name, "description": f"The {name}."},
            "capabilities": {"tools": {"enabled": bool(tools), "allowed": tools}},
        },
        "agent.py": "from awp.agent import AWPAgent\n\nclass Agent(AWPAgent):\n"
        f"    @property\n    def name(self):\n        return {name!r}\n",
        "workflow/instructions/SYSTEM_PROMPT.md": f"You are the {name}.\n",
        "workflow/prompt/00_INTRO.md": f"Give the {field} – in brief.\n",
        "workflow/output_schema/output_schema.json": {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "type": "object",
            "properties": properties,
            "required": list(properties),
        },
        "workflow/output_schema_desc/output_schema_desc.json": {field: f"The {name}'s {field}."},
    }
    return {f"agents/{name}/{file}": content for file, content in files.items()}


def write_package(parent, *changes):
    """Each change is `(file, dotted key, value)`, or `(file, content)`. None removes."""
    graph = [
        {"id": "writer", "depends_on": ["scout", "analyst"], "share_output": ["report"]},
        {
            "id": "scout",
            "share_output": ["facts", "confidence"],
            "retry": {"max_attempts": 3},
            "timeout": 900,
        },
        {"name": "analyst", "depends_on": [{"agent": "scout"}], "share_output": ["trend", "confidence"]},
    ]
    files = {
        MANIFEST: {
            "awp": "1.0.0",
            "workflow": {"name": "tide-report", "version": "1.0.0", "description": "Report on the tides."},
            "orchestration": {
                "execution": {"mode": "sequential", "timeout": {"per_agent": 600}},
                "graph": graph,
            },
        },
        **agent_files("scout", "facts", ["file.read", "shell.execute"]),
        **agent_files("analyst", "trend", []),
        **agent_files("writer", "report", ["file.*"]),
    }
    for name, *key, value in changes:
        if not key:
            files = {file: kept for file, kept in files.items() if not file.startswith(name)} | {name: value}
            continue
        *path, last = (int(part) if part.isdigit() else part for part in key[0].split("."))
        holder = files[name]
        for part in path:
            holder = holder[part] if isinstance(part, int) else holder.setdefault(part, {})
        if value is None:
            del holder[last]
        else:
            holder[last] = json.loads(json.dumps(value))
    root = parent / "tide-report"
    for name, content in files.items():
        if isinstance(content, dict):
            content = (
                json.dumps(content, indent=2)
                if name.endswith(".json")
                else yaml.dump(content, sort_keys=False)
            )
        if content is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def evaluation(**fields):
    metrics = [{"name": "sure", "kind": "deterministic_test", "params": {"expr": "result.confidence > 0.5"}}]
    return MANIFEST, "observability.evaluation", {"enabled": True, "metrics": metrics, **fields}


def delegation(**budget):
    loop = {"manager": "agents/scout", "budget": budget}
    return MANIFEST, "orchestration", {"engine": "delegation_loop", "delegation_loop": loop}
