// A heat map of thousands of rows, painted a pixel to a cell and stretched by the browser.

import { h } from "../ui/dom.js";

/** A CSS colour's red, green, blue and opacity in the present theme, since a canvas knows no variables. */
function channels(colour) {
  const probe = document.body.appendChild(h("span", { style: { color: `color(from ${colour} srgb r g b / alpha)` } }));
  const [red, green, blue, opacity = 1] = getComputedStyle(probe).color.match(/[\d.]+(e-\d+)?/g);
  probe.remove();
  return [red, green, blue, opacity].map((channel) => 255 * channel);
}

/** `rows` are strings of one length, a character a cell. `colours` pairs each character to paint with its colour. */
export function paintCells(canvas, rows, colours) {
  [canvas.width, canvas.height] = [rows[0]?.length ?? 0, rows.length];
  if (!canvas.width) return;
  const palette = new Uint32Array(128);
  const bytes = new Uint8ClampedArray(palette.buffer);
  for (const [letter, colour] of colours) bytes.set(channels(colour), 4 * letter.charCodeAt(0));
  const image = new ImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(image.data.buffer);
  let at = 0;
  for (const row of rows) for (let n = 0; n < row.length; n++) pixels[at++] = palette[row.charCodeAt(n)];
  canvas.getContext("2d").putImageData(image, 0, 0);
}
