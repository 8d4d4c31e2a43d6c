// The service's warnings and errors.
import { h } from "./dom.js";

/** A message, with what it has between backticks as code. */
export const prose = text => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", {}, part) : part));

function fault({ row, column, message }) {
  const place = [row != null && `Row ${row}`, column].filter(Boolean).join(", ");
  return h("li", {}, place && h("strong", {}, `${place}: `), prose(message));
}

/** An error or a job's, with all of its wrong rows. `cures` are buttons. */
export function problem({ message, detail = message, errors = [] }, cures = []) {
  return h(
    "div.error",
    { role: "alert" },
    h("p", {}, prose(detail.replace(" See `errors` for more.", ""))),
    errors.length > 1 && h("ul", {}, errors.slice(1).map(fault)),
    cures.length > 0 && h("div.row", {}, cures),
  );
}

/** The serious ones come first, in a list of their own. `curesOf` gives each its buttons. */
export function warnings(notices, curesOf = () => []) {
  const item = notice => {
    const [cures, serious] = [curesOf(notice), notice.level === "serious"];
    const text = h("p", {}, serious && h("strong", {}, "Serious: "), prose(notice.message));
    return h("li", {}, text, cures.length > 0 && h("div.row", {}, cures));
  };
  return ["serious", "note"].map(level => {
    const listed = notices.filter(notice => notice.level === level);
    return listed.length > 0 && h(`ul.warnings.${level}`, {}, listed.map(item));
  });
}
