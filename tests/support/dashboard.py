"""A real `agent ui`, and a client that has its token."""

import subprocess
from contextlib import contextmanager

import httpx

from tests.support.agents import AGENT


class Dashboard(httpx.Client):
    def __init__(self, process, token=None):
        self.process, self.said = process, process.stdout.readline()
        assert self.said.startswith("Dashboard: "), self.said + process.stderr.read()
        self.link = self.said.split()[1]
        self.home, _, printed = self.link.partition("#token=")
        self.token = token or printed
        super().__init__(
            base_url=f"{self.home}api",
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=90,
            trust_env=False,
        )

    def ok(self, method, path, **options):
        response = self.request(method, path, **options)
        assert response.is_success, response.text
        return response.json()

    def read(self, path, **params):
        return self.ok("GET", path, params=params)


@contextmanager
def dashboard(folder, *arguments, env=None):
    """Also stops every agent that the dashboard can see."""
    command = [*AGENT, "ui", "--port", "0", *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, env=env, **pipes) as process:
        try:
            with Dashboard(process, (env or {}).get("API_KEY")) as ui:
                try:
                    yield ui
                finally:
                    for agent in ui.read("/team")["agents"] if process.poll() is None else ():
                        ui.ok("POST", f"/agents/{agent}/stop")
        finally:
            process.terminate()
        assert not (errors := process.stderr.read()), errors
