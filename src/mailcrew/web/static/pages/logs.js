// The agents' logs, newest first.

import { at, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { clock } from "../lib/words.js";
import { button, empty, field, fold, heading, pre, select, tone } from "../parts/kit.js";

const [STEP, MOST] = [200, 2000];
const LEVELS = [["debug", "Everything"], ["info", "Info and worse"], ["warning", "Warnings and errors"], ["error", "Errors"]];

const line = ({ at: moment, agent, level, event, task, text, fields }) =>
  fold({ class: `log ${tone(level)}`, "data-key": `${moment} ${agent} ${event}` },
    [h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, clock(moment)),
      h("span", { class: "level" }, level),
      h("span", { class: "clamp muted" }, agent),
      h("span", { class: "clamp muted" }, task ?? ""),
      h("span", { class: "text" }, text || event)],
    pre(JSON.stringify({ timestamp: moment, event, task: task ?? undefined, ...fields }, null, 2)),
    task && h("a", { href: at`#/tasks/${task}` }, "Open the task"));

export function logs(page) {
  let limit = STEP;
  const lines = h("div", { class: "card logs" });
  const filter = (key, otherwise = "") => ({
    value: page.query.get(key) ?? otherwise,
    oninput(event) {
      page.remember(key, event.target.value);
      refresh();
    },
  });
  const older = () => {
    limit = Math.min(MOST, limit * 2);
    refresh();
  };
  page.title("Logs");
  page.root.append(
    heading("Logs", "Of the agents on this machine, newest first."),
    h("div", { class: "row filters" },
      field("Agent", select(filter("agent"), [["", "All agents"], ...page.team.agents.map((agent) => [agent, agent])])),
      field("Task", h("input", { type: "search", placeholder: "Any part of its id", ...filter("task") })),
      field("Level", select(filter("level", "info"), LEVELS))),
    lines);
  const refresh = page.follow("logs", async () => {
    const found = await get(`/logs?${page.query}&limit=${limit}`);
    patch(lines,
      found.length ? found.map(line) : empty("No lines", page.query.size ? "Loosen the filters to see more." : "An agent writes here once it is started."),
      found.length === limit && limit < MOST && h("div", { class: "panel" }, button("Load older lines", older)));
  });
}
