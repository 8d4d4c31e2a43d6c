// The API key, which only this tab knows.
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { prose } from "../ui/messages.js";
import { field, quiet } from "../ui/widgets.js";

// Services under different prefixes of one host share the storage, and must not get each other's keys.
const ITEM = `modelkiln key ${new URL("../..", import.meta.url).pathname}`;
const watchers = [];
let asking = null;

export const storedKey = () => sessionStorage.getItem(ITEM);
const announce = () => watchers.forEach(watcher => watcher(Boolean(storedKey())));

/** `watcher` learns whether there is a key, now and after each change. */
export function watchKey(watcher) {
  watchers.push(watcher);
  announce();
}

export function forgetKey() {
  sessionStorage.removeItem(ITEM);
  announce();
}

async function question(reason) {
  const input = h("input", { type: "password", autocomplete: "off", required: true, pattern: "\\s*[!-~]+\\s*" });
  const content = [quiet(prose(reason)), field("API key", input, "It is kept in this tab alone, until you sign out.")];
  if (!(await ask("This service needs a key", content, "Use this key"))) return false;
  sessionStorage.setItem(ITEM, input.value.trim());
  announce();
  return true;
}

/** Resolves to whether a key was given. Requests that are refused together share one question. */
export const askForKey = reason => (asking ??= question(reason).finally(() => (asking = null)));
