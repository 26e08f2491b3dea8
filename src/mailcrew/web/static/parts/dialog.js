// Forms in a modal dialog. They live outside the page, so no live update can touch what is typed in them.

import { h, patch } from "../lib/dom.js";
import { busy, button, problem } from "./kit.js";

/** If `submit` fails, the dialog stays open and says why. With `keep`, closing it keeps the draft. */
export function openForm({ title, content, label, kind = "primary", keep = false, submit }) {
  const trouble = h("div");
  const send = h("button", { class: `button ${kind}` }, label);
  const form = h("form", {
    onsubmit(event) {
      event.preventDefault();
      busy(send, async () => {
        await submit(new FormData(form));
        dialog.close();
        dialog.remove();
      }, (error) => patch(trouble, problem(error)));
    },
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
  }, h("h2", {}, title), content, trouble, h("div", { class: "actions" }, button("Close", () => dialog.close()), send));
  const dialog = h("dialog", { "aria-label": title, onclose: () => keep || dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
