"""Work items as Markdown files. They follow `run.json`, so a lost write is simply made again."""

from pathlib import Path

from mailcrew.records.config.root import WorkspaceConfig
from mailcrew.records.run import Item, Run
from mailcrew.text import slug

_LARGEST = 5 * 1024 * 1024


class ItemFiles:
    def __init__(self, workspace: WorkspaceConfig) -> None:
        tasks = workspace.path / workspace.tasks_folder
        self.folders: dict[str, Path] = {name: tasks / folder for name, folder in workspace.task_subfolders}
        self._placed: dict[str, dict[int, str]] = {}

    def make_folders(self) -> None:
        for folder in self.folders.values():
            folder.mkdir(parents=True, exist_ok=True)

    def path(self, run: Run, item: Item) -> Path:
        name = f"{run.id}_{item.number:03}_{slug(item.title, '_', 50) or 'item'}.md"
        return self.folders[_folder(run, item)] / name

    def place(self, run: Run) -> None:
        """Put each item's file in the folder for its status, keeping a person's edits."""
        placed = self._placed.setdefault(run.id, {})
        for item in run.items:
            if placed.get(item.number) == _folder(run, item):
                continue
            path = self.path(run, item)
            path.parent.mkdir(parents=True, exist_ok=True)
            if found := next(
                (file for f in self.folders.values() if (file := f / path.name).is_file()), None
            ):
                found.replace(path)
            else:
                draft = path.with_name(".item.tmp")
                draft.write_text(f"{item.content}\n", encoding="utf-8")
                draft.replace(path)
            placed[item.number] = _folder(run, item)

    def forget(self, run: Run) -> None:
        self._placed.pop(run.id, None)

    def edited(self, run: Run, item: Item) -> bytes:
        """The item's file as it is now; empty if it is gone."""
        try:
            with self.path(run, item).open("rb") as file:
                return file.read(_LARGEST)
        except FileNotFoundError:
            return b""


def _folder(run: Run, item: Item) -> str:
    if item.status == "done":
        return "review" if item.review and run.phase != "ended" else "completed"
    return "pending" if item.status == "pending" else "failed"
