// A task's model turns as they come. They are only ever appended, so a reader keeps their place.

import { at, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock } from "../lib/words.js";
import { empty, fold, meta, pre } from "./kit.js";
import { visitTitle } from "./visits.js";

const SPEAKERS = { system: "Instructions", user: "Prompt", assistant: "Model", tool: "Result" };
const SHORT = 400;

const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

function call({ name, arguments: given, error }) {
  const gist = given.command ?? given.path ?? given.pattern ?? given.summary ?? "";
  return fold({ class: "call" },
    [h("strong", {}, name), h("span", { class: "grow clamp" }, error ?? text(gist))],
    Object.entries(given).map(([key, value]) => [h("div", { class: "muted small" }, key), pre(text(value))]));
}

function turn({ at: moment, purpose, item, turn: { role, text: said, calls } }) {
  const whole = (role === "assistant" && purpose !== "plan") || (role === "tool" && said.length < SHORT);
  const shown = role === "tool" ? pre(said) : h("p", { class: "verbatim" }, said);
  return h("div", { class: `turn ${role}` },
    h("div", { class: "speaker", title: clock(moment) }, SPEAKERS[role], role === "user" && meta(item ? `item ${item}` : purpose)),
    h("div", { class: "said" },
      said && (whole ? shown : fold({}, h("span", { class: "grow clamp muted" }, said.trim().slice(0, 200)), pre(said))),
      calls.map(call)));
}

export function transcript() {
  const nothing = empty("No model turns", "They appear here as they happen, for runs on this machine.");
  const element = h("div", { class: "transcript" }, nothing);
  const runs = new Map();

  async function extend(visits) {
    for (const visit of visits.filter((each) => each.run)) {
      const key = `${visit.agent}/${visit.run}`;
      if (!runs.has(key)) runs.set(key, { offset: 0, group: h("div", { class: "group" }, visitTitle(visit)) });
      const run = runs.get(key);
      if (run.endedAt && run.endedAt === visit.endedAt) continue;
      const { entries, offset } = await get(at`/agents/${visit.agent}/runs/${visit.run}/transcript?offset=${run.offset}`);
      Object.assign(run, { endedAt: visit.endedAt, offset });
      if (!entries.length) continue;
      const following = scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 8;
      nothing.remove();
      if (!run.group.parentNode) element.append(run.group);
      for (const entry of entries) run.group.append(turn(entry));
      if (following && element.offsetParent) scrollTo(0, document.documentElement.scrollHeight);
    }
  }

  return { element, extend };
}
