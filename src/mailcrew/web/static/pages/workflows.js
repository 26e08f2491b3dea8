// The team's workflows, and the shipped ones to start from.

import { at, get, post } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { openForm } from "../parts/dialog.js";
import { button, diagram, empty, field, heading, link, meta, section, toast } from "../parts/kit.js";

function copy(template) {
  openForm({
    title: `Start from “${template.name}”`,
    label: "Create",
    content: field("Name", h("input", { name: "name", required: true, autofocus: true, value: `my-${template.id}` }),
      "It is saved in the team's folder. No agent follows it until you say so."),
    async submit(data) {
      const file = await post("/workflows", { name: data.get("name").trim(), template: template.id });
      location.hash = at`#/workflows/${file.id}`;
    },
  });
}

function use(file) {
  openForm({
    title: "Use for the team",
    label: "Use it",
    content: h("p", {}, `Every config on this machine will name ${file.name}. Let open workflow tasks end first: their next states are looked up in the new file.`),
    async submit() {
      const warnings = await post(at`/files/${file.id}/use`);
      toast(`The team now follows ${file.name}.`);
      const [{ roles }, agents] = await Promise.all([get("/team"), get("/agents")]);
      if (roles.some((role) => !agents.some((agent) => agent.role === role))) location.hash = "#/team";
      for (const warning of warnings.slice(0, 3)) toast(`${warning.problem} ${warning.fix}`, "bad");
    },
  });
}

export function workflows(page) {
  page.title("Workflows");
  page.follow("files", async () => {
    const [files, templates] = await Promise.all([get("/files"), get("/templates")]);
    const own = files.filter((file) => file.kind === "workflow");
    patch(page.root,
      heading("Workflows", "The states that a task goes through, who works in each, and what must hold to go on."),
      section("This team's", null, h("div", { class: "card" },
        own.length
          ? h("ul", { class: "rows" }, own.map((file) =>
            h("li", { class: "spread", "data-key": file.id },
              h("div", {},
                h("a", { class: "subject", href: at`#/workflows/${file.id}` }, file.name),
                meta(file.usedBy.length ? `Followed by ${file.usedBy.join(", ")}` : "Not in use")),
              h("div", { class: "actions" },
                !file.usedBy.length && button("Use for the team…", () => use(file)),
                link("Edit", at`#/workflows/${file.id}`)))))
          : empty("No workflow yet", "Plain tasks need none. For gates and hand-offs, start from one below."))),
      section("Start from a shipped one", null, h("div", { class: "templates" }, templates.map((template) =>
        h("article", { class: "card template", "aria-label": template.name },
          diagram(template.diagram),
          h("h3", {}, template.name),
          h("p", { class: "muted grow" }, template.description),
          meta(...template.roles),
          button("Start from this", () => copy(template)))))));
  });
}
