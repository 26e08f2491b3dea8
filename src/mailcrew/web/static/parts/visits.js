// What each of a task's runs did: its timeline, work items, commands and verdicts; and its diffs.

import { h } from "../lib/dom.js";
import { clock, cost, count, duration, sentence } from "../lib/words.js";
import { badge, empty, fold, mark, meta, muted, pre, tone, when } from "./kit.js";

const MOST_LINES = 2000;
const SOURCES = { entry: "on entry", exit: "on exit", model: "by the model", gate: "by a gate" };
const GATES = { scan: "Scan of the model's words", expect: "Expected outputs" };
// A visit's first and last lines say these already.
const OBVIOUS = ["admitted", "handed_off"];

const gateName = (gate) => GATES[gate] ?? sentence(gate.replace(/[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`));

export const visitTitle = ({ state, agent, run }) =>
  h("div", { class: "visit-title" }, h("h3", {}, state ?? "Task"), meta(agent, run ? `run ${run}` : "on another machine"));

function grouped(visits, part, show, nothing) {
  const groups = visits.map((visit, index) =>
    visit[part].length > 0 && h("div", { class: "group", "data-key": index }, visitTitle(visit), visit[part].map(show)));
  return groups.some(Boolean) ? groups : nothing;
}

export function timeline(visits) {
  if (!visits.length) return empty("Not begun", "The timeline starts when an agent takes the task.");
  return h("ol", { class: "timeline" }, visits.map((visit, index) =>
    h("li", { class: tone(visit.result ?? "working"), "data-key": index },
      h("div", { class: "spread" },
        visitTitle(visit),
        meta(visit.startedAt && when(visit.startedAt), visit.activeMs && duration(visit.activeMs), visit.usage.requests && cost(visit.usage))),
      visit.timeline.filter((remark) => !OBVIOUS.includes(remark.event) && remark.text !== visit.reason).map((remark) =>
        h("div", { class: `remark ${remark.level}` }, h("time", { datetime: remark.at }, clock(remark.at)), h("span", {}, remark.text))),
      visit.result && h("div", { class: "outcome" },
        badge(visit.result),
        meta(visit.nextState && `→ ${visit.nextState}`, visit.changes, visit.commit && h("code", {}, visit.commit.slice(0, 8)))),
      visit.reason && visit.result !== "success" && h("p", { class: "reason" }, visit.reason))));
}

export const items = (visits) =>
  grouped(visits, "items", (item) =>
    fold({ class: "line", "data-key": item.number },
      [h("span", { class: "grow" }, `${item.number}. ${item.title}`, item.summary && h("div", { class: "muted" }, item.summary)),
        item.attempts > 1 && muted(count(item.attempts, "attempt")), item.review && badge("for review"), badge(item.status)],
      h("p", { class: "verbatim" }, item.content)),
  empty("No work items", "A state with a prompt plans them when it begins."));

export const commands = (visits) =>
  grouped(visits, "commands", (command, index) =>
    fold({ class: "line", "data-key": index },
      [h("span", { class: `badge exit ${command.exitCode || command.timedOut ? "bad" : "good"}` }, command.timedOut ? "timed out" : `exit ${command.exitCode}`),
        h("code", { class: "grow clamp" }, command.command),
        meta(SOURCES[command.source], duration(command.durationMs))],
      pre(`$ ${command.command}\n${command.output || "(no output)"}`)),
  empty("No commands", "Those of the workflow, the gates and the model appear here with their exit codes."));

/** Gates run again after a repair or a retry, so one that comes a second time begins a new round. */
function inRounds(visit) {
  let [round, seen] = [1, []];
  const all = visit.verdicts.map((verdict) => {
    if (seen.includes(verdict.gate)) [round, seen] = [round + 1, []];
    return { ...verdict, opens: seen.push(verdict.gate) === 1 && round };
  });
  return { ...visit, verdicts: round > 1 ? all : visit.verdicts };
}

export const verdicts = (visits) =>
  grouped(visits.map(inRounds), "verdicts", (verdict) =>
    h("div", { class: "verdict" },
      verdict.opens && h("h4", { class: "round muted small" }, `Round ${verdict.opens}`),
      h("div", { class: "check" },
        mark(verdict.passed), h("strong", { class: "grow" }, gateName(verdict.gate)),
        verdict.score != null && h("span", { class: "figure" }, verdict.score.toFixed(2))),
      h("div", { class: "checks" },
        verdict.checks.map((check) =>
          h("div", { class: "check" },
            mark(check.passed),
            h("div", { class: "grow" }, check.name, check.detail && h("div", { class: "muted verbatim small" }, check.detail)),
            h("span", { class: "figure muted" }, check.score.toFixed(2)))),
        verdict.checks.every((check) => check.passed) && verdict.reasons.map((reason) => h("p", { class: "muted verbatim" }, reason)))),
  empty("No verdicts", "They come from the gates that the workflow declares."));

function diffFile(text, index) {
  const lines = text.replace(/\n$/, "").split("\n");
  const start = lines.findIndex((line) => line.startsWith("@@"));
  const body = lines.slice(start < 0 ? 1 : start);
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const number = (sign) => body.filter((line) => line[0] === sign).length;
  return fold({ class: "line diff", open: index < 10, "data-key": index },
    [h("code", { class: "grow" }, lines[0].replace(/^diff --git .* "?b\//, "")),
      h("span", { class: "good figure" }, `+${number("+")}`), h("span", { class: "bad figure" }, `−${number("-")}`)],
    h("pre", { tabindex: 0 }, body.slice(0, MOST_LINES).map((line) => h("div", { class: kinds[line[0]] }, line || " "))),
    body.length > MOST_LINES && h("p", { class: "muted" }, `${count(body.length - MOST_LINES, "more line")}. “agent show --diff” prints them.`));
}

function patchTitle(each) {
  if (each.kind === "run") return visitTitle(each);
  const span = [each.base, each.commit].filter(Boolean).map((commit) => commit.slice(0, 8)).join("..");
  return h("div", { class: "visit-title" }, each.kind === "change"
    ? [h("h3", {}, "The change"), meta(h("code", {}, span))]
    : [h("h3", {}, "Not committed"), meta(each.state, each.agent, `run ${each.run}`)]);
}

export function diffs(patches) {
  if (!patches.length) return empty("No changes", "Files that the task changes on this machine appear here.");
  return patches.map((each) =>
    h("div", { class: "group", "data-key": `${each.kind} ${each.agent}/${each.run}` },
      patchTitle(each), each.problem ? h("p", { class: "muted" }, each.problem) : each.text.split(/^(?=diff --git )/m).map(diffFile)));
}
