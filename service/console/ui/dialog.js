import { h } from "./dom.js";
import { row } from "./widgets.js";

/** Resolves to whether the person agreed. If that cannot be undone, the look is `danger`, and Enter declines. */
export function ask(title, content, agree, look = "primary") {
  const agreeing = h(`button.${look}`, { value: "yes" }, agree);
  const declining = h("button", { value: "", formnovalidate: true, autofocus: look === "danger" }, "Cancel");
  const form = h("form.stack", { method: "dialog" }, h("h2", {}, title), content, row(agreeing, declining));
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  dialog.showModal();
  return new Promise(resolve => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
