// Configs, custom instructions and the roster, with a preview of what each model is told.

import { at, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { Editor } from "../parts/editor.js";
import { prose, section, select } from "../parts/kit.js";

const TITLES = { instructions: "Custom instructions", roster: "Roster" };
const NOTES = {
  config: "A running agent picks up most changes at once. Secrets show as ***hidden-…***, and are kept.",
  instructions: "What every agent is told about the project, with its build and test commands.",
  roster: "Who is in the team. Every agent reads this file from the mailbox.",
};

export function settings(page) {
  const [list, note, preview] = [h("nav", { class: "list", "aria-label": "Files" }), h("div", { class: "muted" }), h("div")];
  let editor, agent;

  function show(draft) {
    const agents = Object.keys(draft.instructions);
    if (!agents.includes(agent)) agent = agents[0];
    const onchange = (event) => {
      agent = event.target.value;
      show(draft);
    };
    patch(note, NOTES[draft.file.kind]);
    patch(preview, agent && section("Generated instructions",
      agents.length > 1 ? select({ "aria-label": "Agent", value: agent, onchange }, agents.map((name) => [name, name])) : agent,
      h("div", { class: "card panel preview", tabindex: 0 }, prose(draft.instructions[agent]))));
  }

  page.title("Settings");
  page.follow("files", async () => {
    const files = (await get("/files")).filter((file) => file.kind !== "workflow");
    const chosen = page.name || files[0].id;
    patch(list, files.toSorted((a, b) => a.kind.localeCompare(b.kind)).map((file) =>
      h("a", { href: at`#/settings/${file.id}`, title: file.name, "aria-current": file.id === chosen ? "page" : null },
        h("span", { class: "clamp" }, file.id in TITLES ? TITLES[file.id] : file.name))));
    if (editor) return;
    editor = new Editor(page, chosen, show);
    page.root.append(
      h("div", { class: "heading pinned" }, h("div", {}, h("h1", {}, "Settings"), note), editor.bar),
      editor.notice,
      h("div", { class: "with-list" }, list,
        h("div", { class: "stack" }, h("div", { class: "card short" }, editor.code, editor.report), preview)));
  });
}
