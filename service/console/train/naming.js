// A model's name: one to suggest, and what it means to take one that is in use.
import { call, itemsOf } from "../api/requests.js";
import { stem } from "../ui/files.js";

const LONGEST = 58;

/** Each name in use, with its live version if it has one. A first job takes its name before there is a version. */
export async function namesInUse() {
  const { items: jobs } = await call({ path: "jobs" });
  const names = new Map(jobs.filter(job => !job.finished_at).map(job => [job.model, undefined]));
  for await (const model of itemsOf("models")) names.set(model.name, model.aliases.live);
  return names;
}

/** A name after a file's, which no model has. */
export function freeName(fileName, inUse) {
  const plain = stem(fileName).normalize("NFKD").replace(/\p{M}/gu, "");
  const base =
    plain
      .replace(/[^\w.-]+/g, "-")
      .replace(/^[_.-]+|[_.-]+$/g, "")
      .slice(0, LONGEST) || "model";
  let name = base;
  for (let count = 2; inUse.has(name); count++) name = `${base}-${count}`;
  return name;
}

export function nameNotice({ model, promote }, inUse) {
  if (!inUse.has(model)) return null;
  const [live, next] = [inUse.get(model), `The model ${model} exists. This becomes its next version`];
  if (!live || promote === "never") return `${next}.`;
  return `${next}, and ${promote === "always" ? "replaces" : "may replace"} version ${live} as the live one.`;
}
