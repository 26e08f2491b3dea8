// Asks for the token. The page beneath stays as it is, unsaved edits included.

import { get, token } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openForm } from "./dialog.js";
import { field } from "./kit.js";

let dialog;

export function signIn(then) {
  if (dialog?.open) return;
  dialog = openForm({
    title: "Sign in",
    label: "Sign in",
    content: [
      h("p", { class: "muted" }, "Open the link that ", h("code", {}, "agent ui"), " printed, or paste it here. If API_KEY is set, enter that."),
      field("Token", h("input", { name: "token", type: "password", autocomplete: "off", required: true, pattern: "[ -~]+", autofocus: true })),
    ],
    async submit(data) {
      token.set(data.get("token").trim().replace(/^http.*#token=/, ""));
      await get("/team");
      then();
    },
  });
  addEventListener("hashchange", () => dialog.close(), { once: true });
}
