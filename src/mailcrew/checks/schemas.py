"""JSON Schemas of the files that people write, made from the records, for editors to complete."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from mailcrew.records.config.root import Config
from mailcrew.records.manifest import Manifest
from mailcrew.records.roles import CustomInstructions, Roles
from mailcrew.records.team import Roster
from mailcrew.records.workflow import Workflow

MODELS: dict[str, type[BaseModel]] = {
    "config": Config,
    "workflow": Workflow,
    "manifest": Manifest,
    "roles": Roles,
    "custom-instructions": CustomInstructions,
    "roster": Roster,
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(name: str) -> str:
    schema = MODELS[name].model_json_schema(schema_generator=_Generator)
    if name == "config":
        manager = schema["properties"]["manager"]
        manager["anyOf"] = [{"$ref": manager.pop("$ref")}, {"type": "null"}]
    # The two `allow` keys tell VS Code what the files may hold beyond JSON.
    head = {"$schema": _Generator.schema_dialect, "allowComments": True, "allowTrailingCommas": True}
    return json.dumps(head | schema, indent=2, ensure_ascii=False) + "\n"
