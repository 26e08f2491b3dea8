// The first page: what needs a person, then the agents, the open tasks by state, and the spend.

import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { cost, count, sentence } from "../lib/words.js";
import { backlogGraph } from "../parts/backlog.js";
import { newTask } from "../parts/compose.js";
import { badge, button, empty, heading, mark, meta, progress, section, when } from "../parts/kit.js";
import { agentOrder, answers, taskLink } from "../parts/orders.js";
import { spendChart } from "../parts/spend.js";
import { board, taskList } from "../parts/tasks.js";

const FIRST_NEEDS = 5;
const PAST = ["failed", "escalated"];

function need(each) {
  return h("li", { class: "need", "data-key": `${each.kind} ${each.agent} ${each.reference ?? each.subject}` },
    badge(each.kind),
    h("div", { class: "grow" },
      h("div", { class: "title" },
        each.task ? h("a", { href: taskLink(each), class: "subject" }, each.subject) : h("span", { class: "subject" }, each.subject),
        meta(each.agent, when(each.since))),
      h("p", { class: each.task ? "why" : "muted" }, each.reason)),
    h("div", { class: "actions" }, answers(each)));
}

function agentCard(agent, tasks) {
  const task = tasks.find((each) => each.id === agent.task && each.agent === agent.id);
  const resting = agent.config && agent.pid === null;
  const doing = [agent.state, agent.detail.replace(/^for /, "waiting for ")].filter(Boolean).join(": ");
  const otherwise = sentence(agent.detail) || (agent.activity === "idle" ? "Waiting for mail" : "Not running");
  return h("div", { class: "card agent", "data-key": agent.id },
    h("div", { class: "spread" }, h("h3", { class: "clamp" }, agent.id), badge(agent.activity)),
    h("div", { class: "grow" },
      task
        ? [h("a", { href: taskLink(task), class: "clamp" }, task.subject), h("div", { class: "muted small clamp" }, sentence(doing))]
        : h("div", { class: "muted clamp" }, agent.activity === "working" && !agent.detail ? "Working" : otherwise)),
    h("div", { class: "spread" },
      meta(`${agent.queued} queued`, `${cost(agent.spentToday)} today`),
      resting ? agentOrder("Start", agent.id, "start", "small") : progress(agent)));
}

export function overview(page) {
  let everyNeed = false;
  page.title("Overview");
  const refresh = page.follow("work", async () => {
    const [view, days, backlogs] = await Promise.all([get("/overview"), get("/spend"), get("/manifests")]);
    // Tasks that wait for an answer come before those that have ended.
    const needs = view.needs.toSorted((a, b) => PAST.includes(a.kind) - PAST.includes(b.kind));
    const working = view.agents.filter((agent) => agent.activity === "working").length;
    const more = () => {
      everyNeed = !everyNeed;
      refresh();
    };
    page.title(needs.length ? `(${needs.length}) Overview` : "Overview");
    patch(page.root,
      heading("Overview", `${working} of ${count(view.agents.length, "agent")} working · ${count(view.tasks.length, "open task")}`, newTask()),
      section("Needs you", needs.length > 0 && String(needs.length),
        needs.length
          ? h("ul", { class: "card rows needs" },
            needs.slice(0, everyNeed ? undefined : FIRST_NEEDS).map(need),
            needs.length > FIRST_NEEDS && h("li", {}, button(everyNeed ? "Show fewer" : `Show all ${needs.length}`, more, "plain")))
          : h("div", { class: "card calm check" }, mark(true), "Nothing needs you. Approvals, questions and failures will appear here.")),
      section("Agents", null, h("div", { class: "agents" }, view.agents.map((agent) => agentCard(agent, view.tasks)))),
      section("Board", null,
        view.tasks.length
          ? board(view.columns, view.tasks)
          : h("div", { class: "card" }, empty("No open tasks", "Send one, and watch it move through the workflow.", newTask("")))),
      backlogs.map((backlog) => backlogGraph(backlog)),
      h("div", { class: "halves" },
        section("Spend", "on this machine, by UTC day", h("div", { class: "card" }, spendChart(days))),
        section("Ended in the last day", h("a", { href: "#/tasks" }, "All tasks"),
          h("div", { class: "card" }, view.ended.length ? taskList(view.ended.slice(0, 5)) : empty("Nothing has ended", "Outcomes appear here, with what they changed and cost.")))));
  });
}
