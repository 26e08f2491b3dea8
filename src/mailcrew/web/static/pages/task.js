// One task: where it stands and why, what was done, and the buttons that steer it.

import { at, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { compact, cost, count, duration, sentence } from "../lib/words.js";
import { backlogGraph } from "../parts/backlog.js";
import { changeCard } from "../parts/change.js";
import { badge, diagram, fold, heading, meta, progress, prose, section, tabs, tone, when } from "../parts/kit.js";
import { answers, asking } from "../parts/orders.js";
import { transcript } from "../parts/transcript.js";
import { commands, diffs, items, timeline, verdicts } from "../parts/visits.js";
import { ENDED } from "./tasks.js";

/** For a task with no detail, such as one whose last state used no model. */
function gist({ status, changes }, visits, change) {
  const files = new Set(visits.flatMap((visit) => visit.files.map((file) => file.path)));
  if (status === "queued") return "Waiting for its agent to take it.";
  if (change) return changes && `${changes}.`;
  return visits.length ? `${count(visits.length, "run")}, ${count(files.size, "file")} changed on this machine.` : "";
}

function head({ task, visits, change, uncommitted, promptTree }) {
  const open = !ENDED.includes(task.status);
  const offered = (verb) => task.answers.some((answer) => answer.action === verb);
  return [
    heading(task.subject, meta(h("code", {}, task.id), task.agent, task.status !== "done" && task.state, task.priority !== "NORMAL" && badge(task.priority), when(task.since)),
      h("a", { class: "button plain", href: at`#/logs?task=${task.id}` }, "Logs"),
      open && !offered("tell") && asking("Tell…", task, "tell"),
      open && !offered("cancel") && asking("Cancel…", task, "cancel"),
      !open && asking("Revise…", task, "revise")),
    h("div", { class: `notice standing ${tone(task.status)}`, "data-key": "standing" },
      badge(task.status),
      h("p", { class: "verbatim" }, sentence(task.detail) || gist(task, visits, change), task.until && [" (", when(task.until), ")"]),
      open && progress(task),
      h("div", { class: "actions" }, answers(task))),
    fold({ class: "card brief" }, h("strong", {}, "What was asked"), prose(promptTree)),
    change && changeCard(change, uncommitted),
  ];
}

function aside({ task, visits, diagram: drawing }) {
  const { spent } = task;
  const facts = {
    Cost: spent.unpriced && !spent.usd ? "unknown" : cost(spent),
    "Model requests": spent.requests.toLocaleString("en"),
    "Tokens in": compact(spent.inputTokens) + (spent.cachedTokens ? ` (${compact(spent.cachedTokens)} cached)` : ""),
    "Tokens out": compact(spent.outputTokens),
    "Working time": duration(visits.reduce((sum, visit) => sum + visit.activeMs, 0)),
  };
  return [
    drawing && section("Workflow", null, h("div", { class: "card" }, diagram(drawing))),
    section("Spent", null, h("dl", { class: "card facts" }, Object.entries(facts).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]))),
  ];
}

export function task(page) {
  const [top, bar, panel, side, below] = [h("div", { class: "stack" }), h("div"), h("div"), h("aside", { class: "stack" }), h("div")];
  const turns = transcript();
  const body = h("div", { class: "split", hidden: true },
    h("div", { class: "card" }, bar, h("div", { class: "panel", role: "tabpanel" }, panel, turns.element)), side);
  page.root.append(top, body, below);
  const query = at`?agent=${page.query.get("agent") ?? ""}`;
  let story, patches;

  async function changes(visits) {
    // A diff is made by git, so it is asked for only when the files have changed.
    const key = JSON.stringify([story.change?.base, story.change?.commit, story.uncommitted, visits.map((visit) => visit.files)]);
    if (patches?.key !== key) patches = { key, list: await get(at`/tasks/${page.name}/diff` + query) };
    return diffs(patches.list);
  }

  function choose(tab) {
    page.remember("tab", tab);
    drawTabs();
    refresh();
  }

  function drawTabs() {
    const { visits, change, report, reportTree } = story;
    const number = (part) => visits.reduce((sum, visit) => sum + visit[part].length, 0);
    const all = [
      ["timeline", "Timeline", 0, timeline],
      ["items", "Work items", number("items"), items],
      ["transcript", "Transcript", 0, turns.extend],
      ["commands", "Commands", number("commands"), commands],
      ["verdicts", "Verdicts", number("verdicts"), verdicts],
      ["diff", "Diff", change ? change.files.length + change.unlisted.files : number("files"), changes],
      report && ["report", "Report", 0, () => prose(reportTree)],
    ].filter(Boolean);
    const [tab, , , show] = all.find(([name]) => name === page.query.get("tab")) ?? all[0];
    patch(bar, tabs("About the task", all, tab, choose));
    return [tab, show];
  }

  const refresh = page.follow("work", async () => {
    const [found, backlogs] = await Promise.all([get(at`/tasks/${page.name}` + query), get("/manifests")]);
    const { id, subject } = (story = found).task;
    page.title(subject);
    patch(top, head(story));
    patch(side, aside(story));
    patch(below, backlogs.filter((backlog) => backlog.tasks.some((each) => each.id === id)).map((backlog) => backlogGraph(backlog, id)));
    const [tab, show] = drawTabs();
    patch(panel, h("div", { "data-key": tab }, await show(story.visits)));
    turns.element.hidden = tab !== "transcript";
    body.hidden = false;
  });
}
