// Files on their way in and out.
import { h } from "./dom.js";
import { button } from "./widgets.js";
import { attempt } from "./work.js";
import { zip } from "./zip.js";

const PICTURE = /\.(png|jpe?g|gif|bmp|tiff?|webp|heic|pgm)$/i;

export const isPicture = file => PICTURE.test(file.name);

/** A file's name without its endings: `sales.berlin` for `sales.berlin.csv.gz`. */
export const stem = name => name.replace(/(?<=.)(\.[a-z][a-z\d]{1,6})?(\.gz|\.zip)?$/i, "");

/** The files in a dropped file or folder, as pairs of a path and a file. */
async function membersOf(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((take, fail) => entry.file(take, fail))]];
  const [reader, members] = [entry.createReader(), []];
  for (let some; (some = await new Promise((take, fail) => reader.readEntries(take, fail))).length;) {
    for (const child of some) members.push(await membersOf(child));
  }
  return members.flat();
}

/** The one file that stands for what was chosen: a folder, or several pictures, as a zip. */
function asOneFile(members) {
  const shown = members.filter(([path]) => !/(^|\/)\./.test(path) || !path.includes("/"));
  if (!shown.length) throw new Error("That folder holds no files.");
  if (shown.length === 1) return shown[0][1];
  if (!shown.some(([, file]) => isPicture(file))) {
    throw new Error(`These are ${shown.length} files, and no pictures. Send one table at a time.`);
  }
  const tops = [...new Set(shown.map(([path]) => path.split("/")[0]))];
  return zip(shown, `${tops.length === 1 ? tops[0] : "pictures"}.zip`);
}

/** Gives `take` a file. With `folders`, it also offers to choose one; a dropped one is taken in any case. */
export function dropZone(title, hint, take, { folders = false } = {}) {
  const [files, trouble] = [h("input", { type: "file", multiple: folders }), h("div.stack")];
  const folder = folders && h("input", { type: "file", webkitdirectory: true, hidden: true });
  const zone = h("label.drop", {}, title, h("small", {}, hint), files);
  const accept = gather => attempt(trouble, async () => void take(await asOneFile(await gather())), "Packing…");

  function chosen({ target }) {
    const members = [...target.files].map(file => [file.webkitRelativePath || file.name, file]);
    target.value = ""; // so that the same file can be chosen again
    if (members.length) accept(() => members);
  }

  function dropped(event) {
    event.preventDefault();
    // The browser hands the items out only while the event lasts.
    const items = [...event.dataTransfer.items].filter(item => item.kind === "file");
    const found = items.map(item => item.webkitGetAsEntry() ?? item.getAsFile());
    const members = each => (each instanceof File ? [[each.name, each]] : membersOf(each));
    if (found.length) accept(async () => (await Promise.all(found.map(members))).flat());
  }

  files.addEventListener("change", chosen);
  if (folder) folder.addEventListener("change", chosen);
  zone.addEventListener("drop", dropped);
  for (const kind of ["dragenter", "dragleave", "drop"]) {
    zone.addEventListener(kind, () => zone.classList.toggle("over", kind === "dragenter"));
  }
  return h(
    "div.dropping",
    {},
    zone,
    folder && [folder, button("Choose a folder", () => folder.click(), "link")],
    trouble,
  );
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
