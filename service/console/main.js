// Opens the page that the address names.
import { askForKey, forgetKey, watchKey } from "./api/key.js";
import { datasetsPage } from "./pages/datasets.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { modelPage } from "./pages/model.js";
import { modelsPage } from "./pages/models.js";
import { trainPage } from "./train/page.js";
import { h } from "./ui/dom.js";
import { empty } from "./ui/widgets.js";
import { attempt, settle } from "./ui/work.js";
import { versionPage } from "./version/page.js";

// By the first part of the address, then by how many parts follow it.
const PAGES = new Map([
  ["models", [modelsPage, modelPage, versionPage, versionPage]],
  ["train", [trainPage, trainPage]],
  ["datasets", [datasetsPage]],
  ["jobs", [jobsPage, jobPage]],
]);
const [main, signOut] = [document.querySelector("main"), document.getElementById("sign-out")];
let visit;

async function open() {
  visit?.abort();
  document.querySelector("dialog")?.close(); // its question was about the page before
  const { signal } = (visit = new AbortController());
  const [address, query] = location.hash.split("?");
  const [section = "models", ...parts] = address.split("/").slice(1).filter(Boolean);
  const page = PAGES.get(section)?.[parts.length] ?? (() => empty("No such page", "The address may be mistyped."));
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  const place = { signal, query: new URLSearchParams(query) };
  await attempt(main, async () => h("div.stack", {}, await page(place, ...parts.map(decodeURIComponent))), "Loading…");
  document.title = [main.querySelector("h1")?.textContent, "modelkiln"].filter(Boolean).join(" · ");
}

watchKey(signedIn => (signOut.hidden = !signedIn));
signOut.addEventListener("click", () => {
  visit.abort();
  forgetKey();
  const signIn = h("button.primary", { onclick: async () => (await askForKey("")) && open() }, "Sign in");
  settle(main, empty("Signed out", "This tab has forgotten the key.", signIn));
  document.title = "modelkiln";
  signIn.focus();
});

// After a double click's first half, the second may meet a button that was not there before.
addEventListener(
  "click",
  event => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
// A file that misses its drop zone would replace the page.
for (const kind of ["dragover", "drop"]) {
  addEventListener(kind, event => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
addEventListener("hashchange", () => open().then(() => main.focus({ preventScroll: true })));
open();
