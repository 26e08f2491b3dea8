// From an empty folder to a running team and its first task.

import { at, get, post } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { addressOf, send } from "../parts/compose.js";
import { busy, button, diagram, field, heading, mark, meta, problem } from "../parts/kit.js";

const STEPS = ["Workflow", "Project", "Model", "First task"];
// Each with the fields that it takes, and their examples.
const PROVIDERS = [
  ["auto", "Automatic", "The first that is there: a Copilot login, ANTHROPIC_API_KEY, OPENAI_API_KEY, the embedded model.", {}],
  ["anthropic", "Anthropic", "Claude, with your API key.", { model: "", apiKeyEnv: "ANTHROPIC_API_KEY" }],
  ["openai", "OpenAI-compatible", "OpenAI, or any server that speaks its API, such as Ollama or vLLM.", { baseUrl: "http://127.0.0.1:11434/v1", model: "", apiKeyEnv: "OPENAI_API_KEY" }],
  ["copilot", "GitHub Copilot", "With the login of the Copilot CLI.", { model: "auto" }],
  ["claude", "Claude Code", "With its login or your key. Needs: npm install -g @agentclientprotocol/claude-agent-acp", { model: "", apiKeyEnv: "" }],
  ["codex", "Codex", "With its login or your key. Needs: npm install -g @agentclientprotocol/codex-acp", { model: "", apiKeyEnv: "" }],
  ["gemini", "Gemini CLI", "With its login or your key. Needs: npm install -g @google/gemini-cli", { model: "", apiKeyEnv: "" }],
  ["acp", "ACP agent", "Another coding agent that speaks the Agent Client Protocol, such as OpenCode. Set it up to ask before every tool.", { command: "opencode acp", model: "", apiKeyEnv: "" }],
  ["local", "Embedded", "A small model on this machine. It is downloaded at the first start, and needs no key.", { model: "" }],
];
const MODEL_FIELDS = {
  baseUrl: ["Base URL", "Leave it blank for OpenAI itself."],
  command: ["Command", "What starts it in ACP mode. No shell runs it."],
  model: ["Model", "As the provider names it."],
  apiKeyEnv: ["Key variable", "The name of a variable in the dashboard's environment, never the key itself."],
};

export function wizard(page) {
  const given = { name: "team", provider: "auto" };
  const done = [];
  let [step, templates, notes, trouble] = [0, [], [], null];
  const template = () => templates.find((each) => each.id === given.workflow);
  const provider = () => PROVIDERS.find(([name]) => name === given.provider);

  const input = (key, props = {}) =>
    h(props.rows ? "textarea" : "input", { autocomplete: "off", ...props, value: given[key] ?? "", oninput: (event) => (given[key] = event.target.value) });

  function choice(key, value, title, ...about) {
    const onchange = () => {
      given[key] = value;
      draw();
    };
    return h("label", { class: "choice" },
      h("input", { type: "radio", name: key, checked: given[key] === value, onchange }), h("div", {}, h("strong", {}, title), about));
  }

  const panels = [
    () => h("div", { class: "split" },
      h("div", { class: "choices", role: "radiogroup", "aria-label": "Workflow" }, templates.map((each) =>
        choice("workflow", each.id, each.name, h("p", { class: "muted" }, each.description), meta(...each.roles)))),
      diagram(template().diagram)),
    () => [
      field("Repository", input("repository", { required: template().needsRepository, placeholder: "git@example.com:you/project.git" }),
        `A git URL or a path. Each agent works in a clone of its own.${template().needsRepository ? "" : " This workflow also runs without one."}`),
      template().needsTests && [
        field("Test command", input("testCommand", { required: true, class: "mono", placeholder: "pytest -q" }), "Work goes on only when this passes."),
        field("Set-up command", input("setupCommand", { class: "mono" }), "Installs the dependencies into each checkout. Leave it blank to have it chosen from the project's files."),
        h("div", { class: "row" },
          field("Build command", input("buildCommand", { class: "mono" }), "Optional."),
          field("Lint command", input("lintCommand", { class: "mono" }), "Optional.")),
      ],
      field("Team name", input("name", { required: true }), "Agents are addressed as <name>_<role>."),
    ],
    () => [
      h("div", { class: "choices", role: "radiogroup", "aria-label": "Provider" },
        PROVIDERS.map(([name, title, about]) => choice("provider", name, title, h("p", { class: "muted" }, about)))),
      h("div", { class: "row" }, Object.entries(provider()[3]).map(([key, placeholder]) =>
        field(MODEL_FIELDS[key][0], input(key, { placeholder, required: key === "command" }), MODEL_FIELDS[key][1]))),
    ],
    () => [
      field("Subject", input("subject"), "Leave it blank to start the team with no task."),
      field("Description", input("body", { rows: 6, placeholder: "What is to be done, and how to tell that it is." })),
      h("div", { role: "status" }, done.map((text) => h("div", { class: "check" }, mark(true), text)), notes.map((text) => h("p", { class: "muted" }, text))),
    ],
  ];

  /** Each part is done once, so that after a failure the same button goes on from there. */
  async function once(text, work) {
    if (done.includes(text)) return;
    await work();
    done.push(text);
    draw();
  }

  async function launch() {
    const { workflow, name, repository, setupCommand, testCommand, buildCommand, lintCommand } = given;
    const llm = Object.fromEntries(["provider", ...Object.keys(provider()[3])].map((key) => [key, given[key]]));
    await once("Wrote the team's files", async () => {
      ({ notes } = await post("/team", { workflow, name, repository, setupCommand, testCommand, buildCommand, lintCommand, llm }));
    });
    const team = await get("/team");
    for (const agent of team.agents) await once(`Started ${agent}`, () => post(at`/agents/${agent}/start`));
    const task = new FormData();
    for (const [key, value] of Object.entries({ subject: given.subject, body: given.body ?? "", workflow })) task.set(key, value);
    const next = given.subject?.trim() ? addressOf(await send(task)) : "#/";
    if (location.hash === next) dispatchEvent(new Event("hashchange"));
    else location.hash = next;
  }

  function go(to) {
    [step, trouble] = [to, null];
    draw();
    page.root.querySelector("input:checked, input:not([type=radio])").focus();
  }

  function onsubmit(event) {
    event.preventDefault();
    if (step < STEPS.length - 1) return go(step + 1);
    trouble = null;
    busy(event.target.querySelector(".primary"), launch, (error) => {
      trouble = error;
      draw();
    });
  }

  function draw() {
    patch(page.root, h("div", { class: "wizard stack" },
      heading("Set up a team", "Its files are plain JSON in the folder “team”, and everything can be changed later."),
      h("ol", { class: "steps" }, STEPS.map((name, index) =>
        h("li", { class: index < step ? "past" : null, "aria-current": index === step ? "step" : null }, name))),
      h("form", { class: "card panel form", onsubmit },
        h("div", { class: "form", "data-key": step }, panels[step]()),
        // In another tab, so that the first task stays as it was typed.
        trouble && problem(trouble, done.length > 0 && h("a", { class: "button", href: "#/settings", target: "_blank" }, "Open Settings in a new tab")),
        h("div", { class: "actions", "data-key": "actions" },
          step > 0 && !done.length && button("Back", () => go(step - 1)),
          h("button", { class: "button primary" }, step < STEPS.length - 1 ? "Continue" : "Start the team")))));
  }

  page.title("Set up");
  page.follow("files", async () => {
    if (templates.length) return;
    templates = (await get("/templates")).toSorted((a, b) => a.needsRepository - b.needsRepository || a.roles.length - b.roles.length);
    given.workflow = templates[0].id;
    draw();
  });
}
