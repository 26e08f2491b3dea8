// Writing a task.

import { at, get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openForm } from "./dialog.js";
import { icon } from "./icons.js";
import { action, field, select, toast } from "./kit.js";

let draft;

export const newTask = (kind = "primary", to = "") => action([icon("plus"), "New task"], () => compose(to), kind);

export async function send(data) {
  const sent = await post("/mail", data);
  toast(sent.unsent ? `Stored. It leaves this machine when it can: ${sent.unsent}` : `Sent to ${sent.to}.`);
  return sent;
}

export const addressOf = (sent) => (sent.taskId && sent.to !== "all" ? at`#/tasks/${sent.taskId}` : "#/");

async function compose(to) {
  if (draft?.isConnected && draft.querySelector("[name=subject]").value + draft.querySelector("textarea").value) {
    return draft.showModal();
  }
  draft?.remove();
  const [team, addresses] = await Promise.all([get("/team"), get("/mailboxes")]);
  const workflows = Object.entries(team.workflows);
  const recipient = select({ name: "to", value: to }, [
    ["", "Automatic"], ...addresses.map((address) => [address, address]), ["all", "Everyone"],
  ]);
  draft = openForm({
    title: "New task",
    label: "Send",
    keep: true,
    content: [
      field("Subject", h("input", { name: "subject", required: true, autofocus: true, autocomplete: "off" })),
      field("Description", h("textarea", { name: "body", rows: 7, placeholder: "What is to be done, and how to tell that it is. Markdown works." })),
      h("div", { class: "row" },
        field("Workflow", select({ name: "workflow", value: to ? "" : workflows[0]?.[0] ?? "" }, [...workflows, ["", "None: a plain task"]])),
        field("To", recipient),
        field("Priority", select({ name: "priority", value: "NORMAL" }, [["HIGH", "High"], ["NORMAL", "Normal"], ["LOW", "Low"]]))),
      field("Attachments", h("input", { name: "attachments", type: "file", multiple: true })),
    ],
    async submit(data) {
      // With no file chosen, a browser sends one that has no name.
      if (!data.get("attachments")?.name) data.delete("attachments");
      await send(data);
    },
  });
}
