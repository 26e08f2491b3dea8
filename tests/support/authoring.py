"""Small valid configs and workflows, for tests to break in one place."""

import json


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def nested(flat):
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    result = {}
    for path, value in flat.items():
        for key in reversed(path.split(".")):
            value = {key: value}
        result = merged(result, value)
    return result


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content, indent=2)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def config_file(folder, changes=None):
    (folder / "mail").mkdir(parents=True, exist_ok=True)
    base = {"agent": {"role": "developer", "hostname": "box"}, "mailbox": {"repoPath": "mail"}}
    return save(folder / "config.json", merged(base, nested(changes or {})))


def state(success, failure="ESCALATED", **fields):
    moves = {"onSuccess": success, "onFailure": failure}
    return {"role": "developer", "prompt": "Work.", "transitions": moves, **fields}


def workflow(changes=None):
    """BUILD, then CHECK, then DONE. A change's path may start at a state's name."""
    states = {"BUILD": state("CHECK"), "CHECK": state("DONE"), "DONE": {}, "ESCALATED": {}}
    base = {"id": "flow", "initialState": "BUILD", "terminalStates": ["DONE", "ESCALATED"], "states": states}
    flat = {f"states.{key}" if key[0].isupper() else key: value for key, value in (changes or {}).items()}
    return merged(base, nested(flat))


def codes(findings):
    return sorted({finding.code for finding in findings})
