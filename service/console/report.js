// Shows a version's report. A link to the report itself could not carry the key.
import { path, send } from "./api/requests.js";
import { fill, h } from "./ui/dom.js";
import { save } from "./ui/files.js";
import { attempt } from "./ui/work.js";

const query = new URLSearchParams(location.search);
const [model, version] = [query.get("model"), query.get("version")];

async function report() {
  const page = await (await send({ path: path("models", model, "versions", version, "report") })).blob();
  const onclick = () => save(page, `${model}-${version}.html`);
  document.querySelector("header").append(h("button.small", { onclick }, "Save the report"));
  return h("iframe", { sandbox: "", title: "The report", src: URL.createObjectURL(page) });
}

const back = h("a", { href: `../#/${path("models", model, version, "quality")}` }, `← ${model}, version ${version}`);
fill(document.querySelector("nav"), back);
attempt(document.querySelector("main"), report, "Drawing the report…");
