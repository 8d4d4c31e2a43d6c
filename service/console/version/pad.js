// Surfaces that are painted on with a mouse, a pen or a finger.
import { h } from "../ui/dom.js";
import { save } from "../ui/files.js";
import { button, quiet, row } from "../ui/widgets.js";

const WIDTH = 224;

/** Strokes with `pen` wherever the pointer drags over `canvas`. `done` is called after each stroke. */
export function paintOn(canvas, pen, done) {
  function extend(event) {
    if (!canvas.hasPointerCapture(event.pointerId)) return;
    const zoom = canvas.width / canvas.clientWidth;
    pen.lineTo(event.offsetX * zoom, event.offsetY * zoom);
    pen.lineTo(event.offsetX * zoom + 0.01, event.offsetY * zoom); // a stroke of no length leaves no dot
    pen.stroke();
  }

  canvas.addEventListener("pointerdown", event => {
    canvas.setPointerCapture(event.pointerId);
    Object.assign(pen, { lineCap: "round", lineJoin: "round" }).beginPath();
    extend(event);
  });
  canvas.addEventListener("pointermove", extend);
  canvas.addEventListener("pointerup", done);
}

/** A pad in the training images' shape and polarity. `drawn` gets a PNG file after each stroke. */
export function drawingPad(image, drawn, cleared) {
  const height = Math.round((WIDTH * image.shape[0]) / image.shape[1]);
  const canvas = h("canvas", { width: WIDTH, height, role: "img", "aria-label": "Drawing pad" });
  const [pen, [paper, ink]] = [canvas.getContext("2d"), image.contrast < 0 ? ["#fff", "#000"] : ["#000", "#fff"]];
  // At least a pixel and a half of the model's own, or shrinking would leave a faint line.
  Object.assign(pen, { fillStyle: paper, strokeStyle: ink, lineWidth: WIDTH * Math.max(0.09, 1.5 / image.shape[1]) });
  let blank = true;

  const file = use => canvas.toBlob(blob => use(new File([blob], "drawing.png")));

  function clear() {
    pen.fillRect(0, 0, WIDTH, height);
    blank = true;
    cleared();
  }

  paintOn(canvas, pen, () => {
    blank = false;
    file(drawing => blank || drawn(drawing)); // it may have been cleared meanwhile
  });
  clear();
  const buttons = [button("Clear", clear), button("Save", () => file(each => save(each, each.name)))];
  return row(canvas, h("div.stack", {}, quiet("Draw here."), buttons));
}
