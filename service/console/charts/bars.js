// Bars: beside their names, and as histograms.
import { h } from "../ui/dom.js";
import { dateOf, percent, rough } from "../ui/format.js";

const MOST_NAMED = 3;

/** `entries` are {name, value, text, colour?}. Negative values grow to the left. `most` is a whole bar's value. */
export function bars(entries, most = 0) {
  const values = entries.map(entry => entry.value ?? 0);
  const [low, high] = [Math.min(0, ...values), Math.max(most, ...values)];
  const share = value => value / (high - low || 1);
  const line = ({ name, text, colour = "c0" }, i) => {
    const bar = h(`i.${colour}`, {
      "--from": share(Math.min(values[i], 0) - low),
      "--share": share(Math.abs(values[i])),
    });
    return h("li", {}, h("span", {}, name), h("span.track", {}, bar), h("span.value", {}, text));
  };
  return h("ul.bars", {}, entries.map(line));
}

function edge(value, type) {
  if (typeof value === "string") return value;
  if (type === "boolean") return String(value > 0.5);
  return type === "datetime" ? dateOf(value) : rough(value);
}

/** What one of the API's bins holds, in words. */
export function binName({ kind, value, low, high }, type) {
  if (kind !== "range") return kind === "value" ? edge(value, type) : { other: "others", missing: "missing" }[kind];
  if (type === "boolean") return String((low ?? 0) >= 0.5);
  if (low == null || high == null) return low == null ? `up to ${edge(high, type)}` : `over ${edge(low, type)}`;
  return `${edge(low, type)} to ${edge(high, type)}`;
}

/** A column for each bin, with a bar for each of `shares(bin)`, in the colour at that position of `colours`. */
export function histogram(bins, type, shares, colours = ["c0"]) {
  const most = Math.max(...bins.flatMap(shares));
  const about = bin => `${binName(bin, type)}: ${shares(bin).map(percent).join(" → ")}`;
  const column = bin =>
    h(
      `span.${bin.kind}`,
      { title: about(bin) },
      shares(bin).map((share, i) => h(`i.${colours[i]}`, { "--share": share / most })),
    );
  return h("div.histogram", { role: "img", "aria-label": bins.map(about).join("; ") }, bins.map(column));
}

/** A dataset's column as a histogram, over its range or its commonest values. */
export function distribution({ distribution: counted, type, spellings }, rows) {
  if (!counted) return null;
  const bins = spellings ? counted.map(bin => ({ ...bin, value: spellings[bin.value] })) : counted;
  const [first, last, ordered] = [
    bins[0],
    bins.findLast(bin => bin.kind !== "other"),
    ["number", "datetime"].includes(type),
  ];
  const ends = [...new Set([first.low ?? first.value, last.high ?? last.value])];
  const commonest = bins.slice(0, MOST_NAMED).map(bin => `${binName(bin, type)} ${percent(bin.rows / rows)}`);
  const caption = ordered ? ends.map(value => edge(value, type)) : [commonest.join(" · ")];
  return [
    histogram(bins, type, bin => [bin.rows / rows]),
    h(
      "small.ends",
      {},
      caption.map(text => h("span", {}, text)),
    ),
  ];
}
