import { h } from "./dom.js";
import { row } from "./widgets.js";

/** The request for the part of a list that the page's address names. */
export const paged = (path, { query }, more) => ({ path, query: { cursor: query.get("cursor"), ...more } });

export function nextPage({ next }) {
  const href = `${location.hash.split("?")[0] || "#/"}?${new URLSearchParams({ cursor: next })}`;
  return next && row(h("a.button", { href }, "Next page"));
}
