// Values as text.

const [ANSWER_DIGITS, FIGURE_DIGITS, MOST_DIGITS] = [7, 4, 15];

/** Any JSON value. A number gets `digits` significant ones, and at least two decimals if it has them. */
export function show(value, digits = ANSWER_DIGITS) {
  if (value == null) return "–";
  if (typeof value === "object") return JSON.stringify(value);
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  const whole = Math.floor(Math.log10(Math.abs(value))) + 1;
  return String(Number(value.toPrecision(Math.min(Math.max(digits, whole + 2), MOST_DIGITS))));
}

/** Values that are seen together, with as many digits as it takes for different ones to look different. */
export function distinctly(values, digits = ANSWER_DIGITS) {
  const texts = values.map(value => show(value, digits));
  const apart = new Set(texts).size >= new Set(values.map(value => value ?? null)).size;
  return apart || digits >= MOST_DIGITS ? texts : distinctly(values, digits + 1);
}

/** Metrics that are compared. None is rounded to a perfect 1. */
export const figures = values => distinctly([...values, 1], FIGURE_DIGITS).slice(0, -1);
export const figure = value => figures([value])[0];
export const rough = value => show(value, FIGURE_DIGITS);

/** A share, which reads 0% or 100% only if it is. */
export function percent(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  if (share < 1 && share >= 0.9995) return ">99.9%";
  return `${Number((100 * share).toFixed(1))}%`;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const moment = time => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Seconds since 1970 as a date, a time of day or both, in UTC as the service reads them. */
export function dateOf(seconds, withTime = false) {
  const [day, time] = new Date(1000 * seconds).toISOString().split("T");
  if (day === "1970-01-01") return time.slice(0, 5);
  return withTime ? `${day} ${time.slice(0, 5)}` : day;
}
