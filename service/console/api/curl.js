// A request as the curl command that does the same.
import { h } from "../ui/dom.js";
import { storedKey } from "./key.js";
import { formEntries, urlOf } from "./requests.js";

const quoted = word => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function formArguments([name, value]) {
  if (!(value instanceof File)) return ["--form-string", `${name}=${value}`];
  const file = /^\w[\w.-]*$/.test(value.name) ? value.name : `"./${value.name.replace(/["\\]/g, "\\$&")}"`;
  return ["-F", `${name}=@${file}`];
}

/** It leaves `trying` out: pasted into a program, that header would turn its monitoring off. */
function commandOf(request) {
  const words = [urlOf(request)];
  if (request.method) words.unshift("-X", request.method);
  if (request.accept) words.push("-H", `Accept: ${request.accept}`);
  if (request.json) words.push("--json", JSON.stringify(request.json));
  words.push(...formEntries(request).flatMap(formArguments));
  if (request.saveAs) words.push("-o", request.saveAs);
  const key = storedKey() ? ['-H "Authorization: Bearer $MODELKILN_KEY"'] : [];
  return ["curl", ...key, ...words.map(quoted)].join(" ");
}

/** A box with the command, hidden until it has one. `show(request)` changes the text, and keeps the button. */
export function curl(request) {
  const text = h("pre", { tabindex: 0, "aria-label": "The same with curl" });
  const button = h("button", { type: "button", onclick: copy }, "Copy");
  const box = h("div.curl", { hidden: true }, text, button);

  async function copy() {
    getSelection().selectAllChildren(text); // which is all that a page without TLS may do
    await navigator.clipboard?.writeText(text.textContent).then(
      () => (button.textContent = "Copied"),
      () => {},
    );
  }

  box.show = shown => {
    const command = shown ? commandOf(shown) : "";
    box.hidden = !shown;
    if (command !== text.textContent) [text.textContent, button.textContent] = [command, "Copy"];
  };
  box.show(request);
  return box;
}
