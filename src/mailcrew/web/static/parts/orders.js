// The buttons that steer a task or an agent.

import { at, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openForm } from "./dialog.js";
import { action, button, field, link, toast } from "./kit.js";

const DECISIONS = { done: "It took effect", again: "Run it again", failed: "Count it as failed" };
const ASKING = {
  tell: { title: "Tell the model", label: "Send", words: "Your words", required: true, hint: "It reads them at its next turn." },
  reject: { title: "Reject", label: "Reject", kind: "danger", words: "Reason", hint: "The state fails, and the task goes where the workflow sends a failure." },
  cancel: { title: "Cancel the task", label: "Cancel the task", kind: "danger", words: "Reason", hint: "The work so far is kept." },
};

/** A run's reference is `agent/number`, and lasts. A queued file's ends when the file is taken. */
export function taskLink({ id, task, reference }) {
  const [agent, run] = reference?.split("/") ?? [];
  return /^\d+$/.test(run) ? at`#/tasks/${run}?agent=${agent}` : at`#/tasks/${id ?? task}`;
}

async function steer(task, verb, body = {}) {
  const [agent, name] = task.reference.split("/");
  const path = task.status === "queued" && task.state ? at`/tasks/${task.id}/${verb}` : at`/tasks/${name}/${verb}?agent=${agent}`;
  toast((await post(path, body)).text);
}

export function asking(label, task, verb, kind) {
  const { words, required, hint, ...form } = ASKING[verb];
  return button(label, () => openForm({
    ...form,
    content: [
      h("p", { class: "muted" }, task.subject),
      verb === "tell" && task.answers.length > 0 && h("blockquote", {}, task.reason ?? task.detail),
      field(words, h("textarea", { name: "text", rows: 4, required, autofocus: true }), hint),
    ],
    submit: (data) => steer(task, verb, { text: data.get("text") }),
  }), kind);
}

/** An order and its opposite are one button, which so keeps the focus when it turns into the other. */
export function agentOrder(label, agent, verb, kind) {
  const control = action(label, async () => toast((await post(at`/agents/${agent}/${verb}`)).text), kind);
  control.dataset.key = { resume: "pause", stop: "start" }[verb] ?? verb;
  return control;
}

/** For a task or a need: the server says which answers it takes. */
export function answers(about) {
  return about.answers.map(({ action: verb, decision }) => {
    switch (verb) {
      case "approve": return action("Approve", () => steer(about, verb), "primary");
      case "reject": return asking("Reject…", about, verb);
      case "tell": return asking("Answer…", about, verb, "primary");
      case "retry": return action(DECISIONS[decision] ?? "Retry", () => steer(about, verb, { decision }));
      case "start": return agentOrder("Start", about.agent, verb, "primary");
      case "resume": return agentOrder("Resume", about.agent, verb);
      default: return link("Open the mailbox", at`#/mailbox/${about.agent}?box=setAside`);
    }
  });
}
