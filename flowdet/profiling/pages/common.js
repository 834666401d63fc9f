"use strict";
// Names come from users' graphs and files, so they reach the page only through textContent or a canvas.

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const figure = (value) => value.toFixed(value >= 100 || !value ? 0 : value >= 10 ? 1 : 2);

const boxes = new Map([...document.querySelectorAll("#graph [data-node]")].map((g) => [g.dataset.node, g]));
const drawing = document.querySelector("#graph svg");
drawing?.style.setProperty("--natural", `${drawing.getAttribute("width")}px`);

function showLoad(name, load, isLimit) {
  boxes.get(name)?.style.setProperty("--load", load);
  boxes.get(name)?.classList.toggle("limit", isLimit);
}

// Clears a canvas at the screen's resolution, and gives a pen that works in CSS pixels.
function penFor(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, width, height };
}

// The first of 1, 2, 5, 10, 20... (or their tenths) that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

function onRestyle(redraw) {
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}
