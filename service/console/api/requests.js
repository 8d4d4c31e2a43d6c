// A request is {path, query?, method?, json?, form?, accept?, saveAs?, trying?}. The same object is sent and shown as
// curl. With `trying`, it is a person's experiment and no traffic, so it counts for no drift.
import { pause } from "../ui/work.js";
import { askForKey, storedKey } from "./key.js";

const SERVICE = new URL("../..", import.meta.url);
const [MOST_RETRIES, LONGEST_PAGE] = [20, 1000];

export const path = (...parts) => parts.map(encodeURIComponent).join("/");
export const versionPath = ({ model, version }, ...rest) => path("models", model, "versions", version, ...rest);
export const reference = ({ model, version }) => `${model}:${version}`;

export function urlOf(request) {
  const url = new URL(request.path, SERVICE);
  url.search = new URLSearchParams(Object.entries(request.query ?? {}).filter(([, value]) => value != null));
  return url.href;
}

/** A form's entries as files and text. Lists and objects go as JSON. */
export function formEntries({ form = {} }) {
  const given = Object.entries(form).filter(([, value]) => value != null);
  const written = value => (typeof value === "string" || value instanceof File ? value : JSON.stringify(value));
  return given.map(([name, value]) => [name, written(value)]);
}

async function whyNoAnswer(request) {
  for (const [, file] of formEntries(request).filter(([, value]) => value instanceof File)) {
    const readable = await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => false);
    if (!readable) return `${file.name} cannot be read. If it was changed or moved, choose it again.`;
  }
  return "The service cannot be reached. Check that it is running, and try again.";
}

function fetchOnce(request, signal) {
  const headers = new Headers({ Accept: request.accept ?? "application/json" });
  let body;
  if (storedKey()) headers.set("Authorization", `Bearer ${storedKey()}`);
  if (request.trying) headers.set("Modelkiln-Monitor", "off");
  if (request.json) {
    headers.set("Content-Type", "application/json");
    body = JSON.stringify(request.json);
  } else if (request.form) {
    body = new FormData();
    for (const entry of formEntries(request)) body.append(...entry);
  }
  const method = request.method ?? (body ? "POST" : "GET");
  return fetch(urlOf(request), { method, headers, body, signal }).catch(async () => {
    throw new Error(await whyNoAnswer(request));
  });
}

/** The reply. A refusal is thrown as an error with the problem's `status`, `code` and `errors`. */
export async function send(request, signal, retries = MOST_RETRIES) {
  const reply = await fetchOnce(request, signal);
  if (reply.ok) return reply;
  const { detail, code, errors } = await reply.json().catch(() => ({ detail: `The answer was ${reply.status}.` }));
  if (code === "rate_limited" && retries > 0) {
    await pause(Number(reply.headers.get("Retry-After")) || 1);
    return send(request, signal, retries - 1);
  }
  const reason = code === "missing_key" ? "Its operator makes one with `modelkiln keys create`." : detail;
  if ((reply.status === 401 || code === "wrong_scope") && (await askForKey(reason))) return send(request, signal);
  throw Object.assign(new Error(detail), { status: reply.status, code, errors });
}

export const call = async request => (await send(request)).json();

/** Each item of a list, through all its pages. */
export async function* itemsOf(path) {
  let cursor;
  do {
    const page = await call({ path, query: { limit: LONGEST_PAGE, cursor } });
    yield* page.items;
    cursor = page.next;
  } while (cursor);
}

/** The job of each event, until the stream ends. EventSource could not send the key. */
export async function* events(request, signal) {
  const reader = (await send(request, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield* lines.filter(line => line.startsWith("data:")).map(line => JSON.parse(line.slice(5)));
  }
}
