
// What the dashboard's scripts share.

const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const count = (number) => number.toLocaleString("en");
const counted = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return made;
}

// Leaves equal text alone, so that it can be selected.
function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

function duration(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return hours ? `${hours} h ${minutes} min` : `${minutes ? `${minutes} min ` : ""}${Math.floor(seconds % 60)} s`;
}
