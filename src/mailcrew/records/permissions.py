"""What a model's tools may do."""

from typing import Literal

from pydantic import Field

from mailcrew.records.base import Open

Switch = Literal["allow", "deny"]
PathPolicy = Literal["allow", "deny", "workingDir"]


class Permissions(Open):
    shell: Literal["allowlist", "allow", "deny"] = "allowlist"
    """`allowlist` checks every command of a chain, pipe or substitution."""
    read: PathPolicy = "allow"
    """`workingDir`: only inside the workspace, after resolving links."""
    write: PathPolicy = "allow"
    """`workingDir`: only inside the workspace, after resolving links."""
    url: Switch = "deny"
    """Tools that fetch a URL."""
    mcp: Switch = "deny"
    """Tools from MCP servers."""
    custom_tool: Switch = Field("allow", alias="custom-tool")
    """The mailbox and team tools."""
    memory: Switch = "allow"
    """Copilot's memory tool."""
    hook: Switch = "allow"
    """Copilot's hook requests."""
    shell_allow_additional: list[str] = Field(default_factory=list)
    """Programs added to the allowlist."""

    def under(self, state: "Permissions | None") -> "Permissions":
        """These permissions, with the kinds that a workflow state sets overriding them."""
        if state is None:
            return self
        return self.model_copy(update={kind: getattr(state, kind) for kind in state.model_fields_set})
