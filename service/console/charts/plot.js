// Lines, dots and bands on two axes, drawn at the width that they are shown at.
import { fill, h } from "../ui/dom.js";
import { dateOf, distinctly } from "../ui/format.js";

const [HEIGHT, TOP, RIGHT, BOTTOM, LETTER_WIDTH, COLOURS] = [260, 10, 14, 42, 7.5, 10];
const DAY = 86_400;

const extent = values =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

/** An axis that runs between round numbers: {low, high, ticks, labels}. */
function numberAxis(values, count) {
  const [least, most] = extent(values);
  const rough = (most - least || Math.abs(most) || 1) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find(factor => factor * unit >= rough);
  const first = Math.floor(least / step);
  const length = Math.min(Math.max(1, Math.ceil(most / step) - first), 2 * count) + 1;
  const ticks = Array.from({ length }, (_, i) => (first + i) * step);
  return { low: ticks[0], high: ticks.at(-1), ticks, labels: distinctly(ticks) };
}

/** The same for seconds since 1970. Its ticks are some of the values, which are round already. */
function timeAxis(values, count) {
  const times = [...new Set(values)].sort((a, b) => a - b);
  const margin = (times.at(-1) - times[0] || DAY) / 30;
  const [low, high, ticks] = [times[0] - margin, times.at(-1) + margin, []];
  for (const time of times) if (!ticks.length || time - ticks.at(-1) >= (high - low) / count) ticks.push(time);
  return {
    low,
    high,
    ticks,
    labels: ticks.map(time => dateOf(time, high - low < 5 * DAY && times.some(each => each % DAY))),
  };
}

const MARKS = {
  line: (points, colour) => h(`polyline.${colour}`, { points: points.join(" ") }),
  level: ([[, y]], colour, ends) => h(`polyline.level.${colour}`, { points: ends.map(x => [x, y]).join(" ") }),
  dots: (points, colour) => points.map(([cx, cy]) => h(`circle.${colour}`, { cx, cy, r: 3.5 })),
  band: (points, colour) => h(`polygon.${colour}`, { points: points.join(" ") }),
  path: (points, colour) => [MARKS.line(points, colour), MARKS.dots(points, colour)],
};

function draw(series, { label, byTime }, width) {
  const all = series.flatMap(each => each.points);
  const y = numberAxis(
    all.map(point => point[1]),
    4,
  );
  const left = 12 + LETTER_WIDTH * Math.max(...y.labels.map(text => text.length));
  const x = (byTime ? timeAxis : numberAxis)(
    all.map(point => point[0]),
    Math.max(2, Math.floor((width - left) / (byTime ? 130 : 80))),
  );
  const place = (axis, from, to) => value => from + ((value - axis.low) / (axis.high - axis.low)) * (to - from);
  const [across, up] = [place(x, left, width - RIGHT), place(y, HEIGHT - BOTTOM, TOP)];
  const text = (at, top, anchor, words) => h("text", { x: at, y: top, "text-anchor": anchor }, words);
  const inside = (at, words) =>
    Math.min(Math.max(at, (words.length * LETTER_WIDTH) / 2), width - (words.length * LETTER_WIDTH) / 2);
  return h(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": label },
    y.ticks.map((tick, i) => [
      h("line", { x1: left, x2: width - RIGHT, y1: up(tick), y2: up(tick) }),
      text(left - 8, up(tick) + 4, "end", y.labels[i]),
    ]),
    x.ticks.map((tick, i) => text(inside(across(tick), x.labels[i]), HEIGHT - BOTTOM + 18, "middle", x.labels[i])),
    text((left + width - RIGHT) / 2, HEIGHT - 5, "middle", label),
    series.map(
      ({ points, mark, colour }) =>
        points.length > 0 &&
        MARKS[mark](
          points.map(([a, b]) => [across(a), up(b)]),
          colour,
          [left, width - RIGHT],
        ),
    ),
  );
}

/** `entries` are {name, colour, mark?}. */
export function legend(entries) {
  return h(
    "div.row.legend",
    {},
    entries.map(({ name, colour, mark = "" }) => h("span", {}, h(`i.${colour}.${mark}`), name)),
  );
}

/** `series` are {points, mark, name?, colour?}, with points as [x, y]. `options` are {label, byTime?}. */
export function plot(series, options) {
  const finite = each => each.points.filter(point => point.every(Number.isFinite));
  const shown = series.filter(Boolean).map((each, i) => ({ colour: `c${i % COLOURS}`, ...each, points: finite(each) }));
  if (!shown.some(each => each.points.length)) return null;
  const area = h("div.plot", { "--height": `${HEIGHT}px` });
  const observer = new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width) fill(area, draw(shown, options, contentRect.width));
    else if (!area.isConnected) observer.disconnect();
  });
  observer.observe(area);
  return h("div", {}, area, shown.length <= COLOURS && legend(shown.filter(each => each.name)));
}
