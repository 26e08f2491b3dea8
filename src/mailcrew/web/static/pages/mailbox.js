// Each agent's queue, archive and set-aside files.

import { at, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { newTask } from "../parts/compose.js";
import { badge, button, empty, fold, heading, meta, prose, tabs, when } from "../parts/kit.js";

const [STEP, MOST] = [50, 1000];
const BOXES = [
  ["waiting", "Waiting", "Nothing is waiting", "An agent takes mail as soon as it is free. What it has taken is in the archive."],
  ["archive", "Archive", "The archive is empty", "Mail moves here when its agent takes it."],
  ["setAside", "Set aside", "Nothing was set aside", "A file that cannot be read is put here with the reason, and never blocks the rest."],
];

function mailRow(mail, box) {
  const unread = box === "setAside";
  return fold({ class: "letter", "data-key": mail.name },
    [h("div", { class: "grow" },
      h("div", { class: "subject clamp" }, mail.subject),
      unread ? h("div", { class: "bad small" }, mail.warnings[0]) : meta(`from ${mail.sender ?? "a person"}`, mail.notice ? "notice" : mail.kind === "workflow" ? "workflow task" : "task")),
    mail.priority !== "NORMAL" && badge(mail.priority), meta(when(mail.date))],
    mail.warnings.slice(unread ? 1 : 0).map((warning) => h("p", { class: "warn" }, warning)),
    prose(mail.bodyTree),
    meta(h("code", {}, mail.name), unread ? "Correct it and send it again, or delete it." : mail.task && h("a", { href: at`#/tasks/${mail.task}` }, "Open the task")));
}

export function mailbox(page) {
  let limit = STEP;
  page.title("Mailbox");
  const refresh = page.follow("work", async () => {
    const [addresses, agents] = await Promise.all([get("/mailboxes"), get("/agents")]);
    const owner = page.name || page.team.agents[0] || addresses[0];
    const boxes = await get(at`/mailboxes/${owner}?limit=${limit}`);
    const [box, , ...nothing] = BOXES.find(([name]) => name === page.query.get("box")) ?? BOXES[0];
    const number = (name) => (boxes[name].length < limit ? boxes[name].length : `${limit}+`);
    const choose = (name) => {
      page.remember("box", name);
      refresh();
    };
    const more = () => {
      limit = Math.min(MOST, limit * 2);
      refresh();
    };
    patch(page.root,
      heading("Mailbox", null, newTask("primary", page.name)),
      h("div", { class: "with-list" },
        h("nav", { class: "list", "aria-label": "Mailboxes" }, addresses.map((address) => {
          const queued = agents.find((agent) => agent.id === address)?.queued;
          return h("a", { href: at`#/mailbox/${address}?box=${box}`, "aria-current": address === owner ? "page" : null },
            h("span", { class: "clamp grow" }, address), queued > 0 && h("span", { class: "number" }, queued));
        })),
        h("div", { class: "card" },
          tabs("Boxes", BOXES.map(([name, label]) => [name, label, number(name)]), box, choose),
          boxes[box].length ? boxes[box].map((mail) => mailRow(mail, box)) : empty(...nothing),
          boxes[box].length === limit && limit < MOST && h("div", { class: "panel" }, button("Load more", more)))));
  });
}
