"""The config as a whole. Once loaded, its paths are absolute and its host names are resolved."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from mailcrew.records.base import Closed, Priority
from mailcrew.records.config.a2a import A2aConfig
from mailcrew.records.config.agent import AUTO_DETECT, AgentConfig
from mailcrew.records.config.models import CopilotConfig, LlmConfig, McpServer
from mailcrew.records.config.nats import NatsConfig
from mailcrew.records.config.quota import QuotaConfig
from mailcrew.records.team import Member, agent_id


class MailboxConfig(Closed):
    repo_path: Path
    """The folder that holds `mailbox/`."""
    git_sync: bool = False
    """Pull and push the mailbox through its git remote."""
    auto_commit: bool = True
    """With `gitSync`: commit and push our own changes."""
    commit_message: str = "Auto-sync: {hostname}_{role} at {timestamp}"
    support_broadcast: bool = True
    support_attachments: bool = True
    support_priority: bool = True
    """False: all mail is ordinary, and is written to the inbox itself."""
    team_roster_file: Path | None = None
    """Default: `mailbox/team.json`."""


class TaskSubfolders(Closed):
    pending: str = "pending"
    completed: str = "completed"
    review: str = "review"
    failed: str = "failed"


class WorkspaceConfig(Closed):
    path: Path = Path("workspace")
    tasks_folder: str = "tasks"
    working_folder: str = "project"
    task_subfolders: TaskSubfolders = Field(default_factory=TaskSubfolders)
    persist_context: bool = True
    """False: planning is not reminded of recent tasks. Runs are always kept."""
    project_repo: str | None = None
    """Cloned into the working folder on first start."""
    isolation: Literal["shared", "task"] = "shared"
    """`task` gives each task its own clone."""
    retain_days: float = Field(30, gt=0)
    """Transcripts, clones and salvage refs of ended tasks are pruned after this."""

    @property
    def project(self) -> Path:
        return self.path / self.working_folder


class LoggingConfig(Closed):
    path: Path = Path("logs/agent.log")
    level: Literal["debug", "info", "warn", "error"] = "info"
    max_size_mb: int = Field(100, ge=1, alias="maxSizeMB")
    """The log is rotated at this size."""


class ManagerConfig(Closed):
    hostname: str = AUTO_DETECT
    role: str = "manager"
    uri: str | None = None
    escalation_priority: Priority = "HIGH"


class SandboxConfig(Closed):
    mode: Literal["none", "bubblewrap"] = "none"
    network: bool = False
    """Let confined commands use the network."""
    writable: list[Path] = Field(default_factory=list)
    """Writable besides the project."""
    readable: list[Path] = Field(default_factory=list)
    """Visible although they lie in a hidden folder, such as a toolchain in the home folder."""


class NotifyConfig(Closed):
    webhook: str | None = None
    """Gets Slack-compatible JSON for each escalation, approval request and finished task."""
    command: str | None = None
    """Run for the same events."""


class MetricsConfig(Closed):
    port: int = Field(ge=0, le=65535)
    """Serves `/metrics` and `/health` on loopback."""


class Communication(Closed):
    a2a: A2aConfig | None = Field(None, alias="a2a")
    nats: NatsConfig | None = None
    backend: str | None = None


class Config(Closed):
    json_schema: str | None = Field(None, alias="$schema")
    agent: AgentConfig
    mailbox: MailboxConfig
    llm: LlmConfig = Field(default_factory=LlmConfig)
    copilot: CopilotConfig = Field(default_factory=CopilotConfig)
    mcp_servers: dict[str, McpServer] = Field(default_factory=dict)
    workspace: WorkspaceConfig = Field(default_factory=WorkspaceConfig)
    logging: LoggingConfig = Field(default_factory=LoggingConfig)
    manager: ManagerConfig = Field(default_factory=ManagerConfig)
    quota: QuotaConfig = Field(default_factory=QuotaConfig)
    team_members: list[Member] = Field(default_factory=list)
    communication: Communication = Field(default_factory=Communication)
    sandbox: SandboxConfig = Field(default_factory=SandboxConfig)
    notify: NotifyConfig = Field(default_factory=NotifyConfig)
    metrics: MetricsConfig | None = None

    @property
    def agent_id(self) -> str:
        return agent_id(self.agent.hostname, self.agent.role)

    @property
    def manager_id(self) -> str:
        return agent_id(self.manager.hostname, self.manager.role)

    @property
    def is_manager(self) -> bool:
        return self.agent.role == "manager"
