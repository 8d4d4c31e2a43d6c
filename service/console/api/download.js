import { h } from "../ui/dom.js";
import { save } from "../ui/files.js";
import { row } from "../ui/widgets.js";
import { action } from "../ui/work.js";
import { send } from "./requests.js";

/** Buttons that save answers as files. `offers` are pairs of a label and a request with `saveAs`. */
export function downloads(offers, ...beside) {
  const trouble = h("div.stack");
  const fetchAndSave = async request => save(await (await send(request)).blob(), request.saveAs);
  const buttons = offers.filter(Boolean).map(([label, request]) => action(label, trouble, () => fetchAndSave(request)));
  return [row(beside, buttons), trouble];
}
