// The file as it was read, and which of its columns a model will learn from.
import { distribution } from "../charts/bars.js";
import { fill, h } from "../ui/dom.js";
import { counted, percent, show } from "../ui/format.js";
import { button, card, quiet, select, table, tick } from "../ui/widgets.js";

const [MOST_COLUMNS_SHOWN, ALL_DIGITS] = [200, 15];
const TYPES = ["number", "category", "boolean", "datetime", "text"];
const DELIMITERS = { ",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "  ": "spaces" };

/**
 * The service chooses among the columns that are not in `ignore`. To use one that it would leave out takes `features`,
 * which then names them all.
 */
export function columnChoice(names, { features, ignore }) {
  const present = given => new Set(given.filter(name => names.includes(name)));
  let [ignored, listed] = [present(ignore ?? []), features && present(features)];
  return {
    isListed: () => Boolean(listed),
    wants: name => (listed ? listed.has(name) : !ignored.has(name)),
    /** `planned` are the columns in use now. */
    set(name, use, planned) {
      if (use && !listed && !ignored.has(name)) listed = new Set(planned);
      if (listed) listed[use ? "add" : "delete"](name);
      else ignored[use ? "delete" : "add"](name);
    },
    reset: () => ([ignored, listed] = [new Set(), null]),
    /** The request's field, without the columns that have another role. */
    fields(roles) {
      const chosen = names.filter(name => (listed ?? ignored).has(name) && !roles.includes(name));
      return listed ? { features: chosen } : chosen.length ? { ignore: chosen } : {};
    },
  };
}

function summary({ rows, columns, image_shape: shape, read_as: how }) {
  const parts = [
    shape
      ? `${counted(rows, "picture")} of ${shape.join(" × ")}`
      : `${counted(rows, "row")}, ${counted(columns.length, "column")}`,
    how?.delimiter && `separated by ${DELIMITERS[how.delimiter] ?? how.delimiter}`,
    how?.decimal && (how.decimal === "," ? "decimal commas" : "decimal points"),
    how?.delimiter && !how.header && "no header",
    how?.encoding,
  ];
  return parts.filter(Boolean).join(" · ");
}

function columnLine(column, rows, { use, retype }) {
  const [label, about] = [tick(column.name), h("small.about")];
  const type = select(
    TYPES.map(each => [each, each]),
    column.type,
  );
  label.input.ariaLabel = `Use ${column.name}`;
  type.ariaLabel = `Type of ${column.name}`;
  label.input.onchange = () => use(column.name, label.input.checked);
  type.onchange = () => retype(column.name, type.value);
  const facts = [
    counted(column.distinct, "value"),
    column.missing > 0 && `, ${percent(column.missing / rows)} missing`,
  ];
  const element = h("li", {}, h("div", {}, label, about), type, h("div", {}, distribution(column, rows)));

  function showUse({ used, fixed = false, remark }) {
    Object.assign(label.input, { checked: used, disabled: fixed });
    element.classList.toggle("unused", !used);
    fill(about, remark && [h("strong", {}, remark), " · "], facts);
  }
  return { element, showUse };
}

/** How a plan uses a column: whether it does, whether that is beyond a tick's power, and why. */
function useOf(name, plan, request, choice, dataset) {
  const forecasts = request.algorithm === "forecast";
  const roles = { target: plan.refusal ? request.target : plan.targets, weight: request.weight };
  if (forecasts) Object.assign(roles, { time: request.order_by, series: request.group_by });
  const role = Object.keys(roles).find(each => [roles[each]].flat().includes(name));
  if (role) return { used: true, fixed: true, remark: `The ${role}` };
  if (dataset.kind === "images" || [dataset.label].flat().includes(name)) {
    return { used: false, fixed: true, remark: "A label, and no input" };
  }
  if (forecasts) {
    const known = Boolean(request.params?.known?.includes(name));
    return { used: known, fixed: true, remark: known && "Known ahead" };
  }
  if (plan.refusal) return { used: choice.wants(name) };
  const leftOut = plan.warnings.find(warning => warning.code === "column_left_out" && warning.column === name);
  const reason = leftOut?.message.split(" was left out: ").at(-1).split(".")[0];
  const remark = reason ? `Left out: ${reason}` : plan.optional_texts.includes(name) && "Used if it helps";
  return { used: plan.features.includes(name), remark };
}

/** `actions` are {use(name, used), retype(name, type), reset()}. `showPlan` makes the ticks say what will be used. */
export function columnsCard(dataset, title, notices, choice, actions) {
  const shown = dataset.columns.slice(0, MOST_COLUMNS_SHOWN);
  const lines = shown.map(column => columnLine(column, dataset.rows, actions));
  const reset = h("div", { hidden: true }, button("Let the service choose the columns again", actions.reset, "link"));
  const rows = dataset.first_rows.map((cells, row) => [row, ...shown.map((_, i) => show(cells[i], ALL_DIGITS))]);
  const firstRows = table(["Row", ...shown.map(column => column.name)], rows, "cells");
  const element = card(
    null,
    h("div", {}, h("h2", {}, title), quiet(summary(dataset))),
    notices,
    h(
      "ul.columns",
      {},
      lines.map(line => line.element),
    ),
    reset,
    shown.length < dataset.columns.length && quiet(`These are the first ${shown.length} columns.`),
    dataset.kind === "table" &&
      rows.length > 0 &&
      h("div", {}, h("h3", {}, "The first rows, as they were read"), firstRows),
  );

  function showPlan(plan, request) {
    shown.forEach(({ name }, i) => lines[i].showUse(useOf(name, plan, request, choice, dataset)));
    reset.hidden = !choice.isListed();
  }
  return { element, showPlan };
}
