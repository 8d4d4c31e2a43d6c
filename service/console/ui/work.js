// Waiting for the service, and showing what came of it.
import { fill, h } from "./dom.js";
import { problem } from "./messages.js";

const REFRESH_SECONDS = 3;

export const pause = seconds => new Promise(resolve => setTimeout(resolve, 1000 * seconds));

/** Fills `outlet` for good: work that is still going on for it is never shown. */
export function settle(outlet, ...content) {
  outlet.turn = null;
  return fill(outlet, content);
}

/** Shows what the latest `work` returns, or its error, in `outlet`. */
export async function attempt(outlet, work, waiting = "Working…") {
  const turn = (outlet.turn = Symbol());
  fill(outlet, h("p.quiet.waiting", { role: "status" }, waiting));
  const content = await work().catch(problem);
  if (outlet.turn === turn) fill(outlet, content);
}

/** An element that shows what `work` returns, once it has. */
export function later(work, waiting = "Loading…") {
  const outlet = h("div.stack");
  attempt(outlet, work, waiting);
  return outlet;
}

/** `attempt` for a button, which does nothing more while its work goes on. */
export async function press(button, outlet, work) {
  if (button.ariaBusy === "true") return;
  button.ariaBusy = "true";
  await attempt(outlet, work);
  button.ariaBusy = null;
}

export function action(label, outlet, work, look = "") {
  return h(`button.${look}`, { type: "button", onclick: event => press(event.currentTarget, outlet, work) }, label);
}

/** Keeps a page true while it is looked at. What fails is said in `outlet`, and a refusal ends the refreshing. */
export async function keepFresh(signal, outlet, refresh) {
  for (await pause(REFRESH_SECONDS); !signal.aborted; await pause(REFRESH_SECONDS)) {
    if (document.hidden) continue;
    try {
      await refresh();
      fill(outlet);
    } catch (error) {
      if (!outlet.hasChildNodes()) fill(outlet, problem({ detail: `This page may be out of date. ${error.message}` }));
      if (error.status < 500) return;
    }
  }
}
