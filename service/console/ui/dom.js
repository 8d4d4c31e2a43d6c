// Pages are built from elements alone, so that no text is ever parsed as HTML.

const DRAWN = ["svg", "line", "polyline", "polygon", "circle", "text"];

/** `h("a.button", {href}, "text")`. An attribute that is null or false, and such a child, is left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = DRAWN.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(child => child != null && child !== false && child !== ""));
  return element;
}

/** An element that `show(data)` fills by `draw`, but only if the data has changed: focus and clicks survive. */
export function region(draw, selector = "div.stack") {
  const element = h(selector);
  let shown;
  element.show = (...data) => {
    const text = JSON.stringify(data);
    if (text !== shown) fill(element, draw(...data));
    shown = text;
  };
  return element;
}

/** Scrolls as little as it takes to bring an element's beginning into view. */
export function reveal(element) {
  const { top, bottom } = element.getBoundingClientRect();
  if (top < 0 || Math.min(bottom, top + innerHeight / 2) > innerHeight) {
    element.scrollIntoView({ block: bottom - top > innerHeight ? "start" : "nearest" });
  }
}
