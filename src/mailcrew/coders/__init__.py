"""Do one work item: the built-in tool loop, Copilot or an ACP agent."""
