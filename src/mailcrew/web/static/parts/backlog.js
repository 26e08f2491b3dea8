// A task manifest as a dependency graph, from left to right.

import { at } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { section, tone } from "./kit.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, LETTERS] = [184, 46, 48, 14, 23];

function arrange(tasks) {
  const places = new Map();
  const layers = [];
  for (const task of tasks) (layers[task.depth] ??= []).push(task);
  // Beside what it waits for, so that few lines cross.
  const pull = (task) => task.dependsOn.reduce((sum, id) => sum + places.get(id).y, 0) / (task.dependsOn.length || 1);
  layers.forEach((layer, depth) => {
    layer.sort((a, b) => pull(a) - pull(b));
    layer.forEach((task, row) => places.set(task.id, { x: 2 + depth * (WIDTH + ACROSS), y: 2 + row * (HEIGHT + DOWN) }));
  });
  const rows = Math.max(0, ...layers.map((layer) => layer.length));
  return { places, width: layers.length * (WIDTH + ACROSS) - ACROSS + 4, height: rows * (HEIGHT + DOWN) - DOWN + 4 };
}

function edge(from, to) {
  const [x0, y0, y1] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
  const bend = to.x - ACROSS / 2;
  return svg("path", { class: "needs", d: `M${x0} ${y0}H${to.x - ACROSS}C${bend} ${y0} ${bend} ${y1} ${to.x - 2} ${y1}m-5 -4l5 4l-5 4` });
}

function box(task, { x, y }, current) {
  const name = task.id.length > LETTERS ? `${task.id.slice(0, LETTERS - 1)}…` : task.id;
  const begun = !["pending", "ready"].includes(task.status);
  const waits = task.dependsOn.length ? `After: ${task.dependsOn.join(", ")}` : "";
  return svg(begun ? "a" : "g", { class: `node ${tone(task.status)} ${current ? "current" : ""}`, href: begun && at`#/tasks/${task.id}` },
    svg("title", {}, [task.id, task.description, waits].filter(Boolean).join("\n")),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
    svg("text", { x: x + 12, y: y + 19 }, name),
    svg("text", { x: x + 12, y: y + 35, class: "status" }, task.status));
}

export function backlogGraph({ name, tasks }, current) {
  if (!tasks.length) return null;
  const { places, width, height } = arrange(tasks);
  const done = tasks.filter((task) => task.status === "done").length;
  return section(`Backlog: ${name}`, `${done} of ${tasks.length} done`,
    h("div", { class: "card backlog", tabindex: 0 },
      svg("svg", { width, height, viewBox: `0 0 ${width} ${height}` },
        tasks.flatMap((task) => task.dependsOn.map((id) => edge(places.get(id), places.get(task.id)))),
        tasks.map((task) => box(task, places.get(task.id), task.id === current)))));
}
