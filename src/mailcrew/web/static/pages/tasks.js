// Every open task, and the latest to end.

import { at, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { newTask } from "../parts/compose.js";
import { button, empty, heading, tabs } from "../parts/kit.js";
import { taskTable } from "../parts/tasks.js";

const [STEP, MOST] = [100, 2000];
export const ENDED = ["done", "failed", "escalated", "cancelled"];
const KINDS = [
  ["all", "All", () => true],
  ["open", "Open", (task) => !ENDED.includes(task.status)],
  ["done", "Done", (task) => task.status === "done"],
  ["undone", "Not done", (task) => ENDED.includes(task.status) && task.status !== "done"],
];

export function tasks(page) {
  let [all, ended] = [[], STEP];
  const choose = (key, value) => {
    page.remember(key, value);
    draw();
  };

  function draw() {
    const words = page.query.get("find") ?? "";
    const [kind, , fits] = KINDS.find(([name]) => name === page.query.get("show")) ?? KINDS[0];
    const found = all.filter((task) => `${task.subject} ${task.id} ${task.agent}`.toLowerCase().includes(words.toLowerCase()));
    const shown = found.filter(fits);
    const older = () => {
      ended = Math.min(MOST, ended * 2);
      refresh();
    };
    patch(page.root,
      heading("Tasks", null, newTask()),
      h("div", { class: "toolbar" },
        tabs("Kind", KINDS.map(([name, label, test]) => [name, label, found.filter(test).length]), kind, (name) => choose("show", name)),
        h("input", { type: "search", placeholder: "Filter by subject, id or agent", "aria-label": "Filter", value: words, oninput: (event) => choose("find", event.target.value) })),
      h("div", { class: "card" },
        shown.length ? taskTable(shown) : all.length ? empty("No task matches", "Try other words, or another tab.") : empty("No tasks yet", "Send the first one.", newTask(""))),
      ended < MOST && all.filter((task) => ENDED.includes(task.status)).length >= ended && h("p", {}, button("Load older tasks", older)));
  }

  page.title("Tasks");
  const refresh = page.follow("work", async () => {
    all = await get(at`/tasks?ended=${ended}`);
    draw();
  });
}
