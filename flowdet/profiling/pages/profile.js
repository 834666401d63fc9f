
const data = JSON.parse(byId("data").textContent);
for (const [name, load] of Object.entries(data.loads)) showLoad(name, load, name === data.bottleneck);

for (const name of data.crashedNodes) {
  const box = boxes.get(name), outline = box?.querySelector("rect");
  if (!box) continue;
  const label = document.createElementNS(drawing.namespaceURI, "text");
  label.textContent = "crashed";
  label.setAttribute("class", "crash");
  label.setAttribute("x", outline.x.baseVal.value + outline.width.baseVal.value);
  label.setAttribute("y", outline.y.baseVal.value - 4);
  box.classList.add("crashed");
  box.append(label);
}

// Flame graphs: a click widens a function to the whole width, and a second one goes back.

for (const flame of document.querySelectorAll(".flame")) {
  flame.onclick = ({ target }) => {
    const button = target.closest("button"), before = flame.querySelector(".zoomed");
    if (!button) return;
    before?.classList.remove("zoomed");
    if (button.parentElement !== before) button.parentElement.classList.add("zoomed");
    flame.nextElementSibling.textContent = button.title; // a finger cannot hover
  };
}

// The timeline

const frames = data.frames.map(([source, index, name, failure]) => ({ source, index, name, failure, spans: [], crashes: [] }));
const spans = data.spans.map(([lane, number, start, length, cpu, queued]) => (
  { lane, frame: frames[number], start, length, cpu, queued }));
for (const span of spans) span.frame.spans.push(span);
// A crash that no frame is blamed for is pinned as a frame is, so it gets a nameless one of its own.
const crashes = data.crashes.map(([lane, number, start, text]) => (
  { lane, frame: frames[number] ?? { spans: [], crashes: [] }, start, length: 0, text }));
for (const crash of crashes) crash.frame.crashes.push(crash);
const marks = [...spans, ...crashes], marksOf = (frame) => [...frame.spans, ...frame.crashes];
const failed = frames.filter((frame) => frame.failure);
const crashed = [...new Set(crashes.map((crash) => crash.frame))];

const timeline = byId("timeline"), overview = byId("overview"), tip = byId("tooltip"), find = byId("find");
const AXIS = 20, DRAG_PX = 6;
const LANE = data.lanes.length > 60 ? 12 : data.lanes.length > 24 ? 16 : 22;
// The margin keeps a failure or a crash that ended the run clear of the edge.
const total = 1.02 * marks.reduce((most, mark) => Math.max(most, mark.start + mark.length), 1);
const view = { from: 0, length: total };
let pinned = null, pointedAt = null, press = null;
let among = []; // the frames that a search or a button is going through

timeline.style.height = `${AXIS + LANE * data.lanes.length}px`;
overview.style.height = "26px";

const labels = () => Math.min(130, timeline.clientWidth / 4);
const perPixel = () => view.length / (timeline.clientWidth - labels());
const timeAt = (x) => view.from + (x - labels()) * perPixel();
const startOf = (frame) => Math.min(...marksOf(frame).map((span) => span.start));
const endOf = (frame) => Math.max(...marksOf(frame).map((span) => span.start + span.length));

function show(from, length) {
  view.length = Math.min(total, Math.max(0.05, length));
  view.from = Math.min(total - view.length, Math.max(0, from));
  Object.assign(timeline.dataset, view);
  draw();
}

function zoom(factor, about = view.from + view.length / 2) {
  show(about - (about - view.from) * factor, view.length * factor);
}

function draw() {
  const { pen, width, height } = penFor(timeline);
  const scale = 1 / perPixel(), edge = labels(), x = (time) => edge + (time - view.from) * scale;
  const chosen = pinned ?? pointedAt?.frame, red = colour("red");
  pen.fillStyle = colour("band");
  data.lanes.forEach((_, lane) => lane % 2 || pen.fillRect(0, AXIS + lane * LANE, width, LANE));
  pen.fillStyle = colour("ink");
  data.lanes.forEach((label, lane) => pen.fillText(fitted(pen, label, edge - 10), 6, AXIS + (lane + 0.5) * LANE));
  pen.beginPath();
  pen.rect(edge, 0, width, height);
  pen.clip();

  const step = roundStep(90 / scale);
  for (let tick = Math.ceil(view.from / step) * step; x(tick) < width; tick += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(Math.round(x(tick)), 4, 1, height);
    pen.fillStyle = colour("soft");
    pen.fillText(step >= 100 || view.from >= 10000 ? `${+(tick / 1000).toFixed(6)} s` : `${+tick.toFixed(3)} ms`, x(tick) + 4, 10);
  }
  if (data.cut !== null && x(data.cut) < width) {
    const left = Math.max(edge, x(data.cut));
    pen.globalAlpha = 0.15;
    pen.fillStyle = colour("amber");
    pen.fillRect(left, AXIS, width - left, height);
    pen.globalAlpha = 1;
    pen.fillRect(x(data.cut), AXIS, 2, height);
  }
  pen.textAlign = "center";
  for (const { frame, lane, start, length } of spans) {
    const left = x(start), right = left + Math.max(frame.failure ? 4 : 1.5, length * scale - 0.5);
    if (right < edge || left > width) continue;
    const top = AXIS + lane * LANE, label = frame.failure ? `\u00d7 ${frame.index}` : `${frame.index}`;
    pen.globalAlpha = chosen && frame !== chosen ? 0.2 : 1;
    // Red is kept for failed frames, which also stand taller.
    pen.fillStyle = frame.failure ? red : `hsl(${45 + (frame.index * 97 + frame.source * 70) % 250} 55% 66%)`;
    pen.fillRect(left, top + (frame.failure ? 0 : 3), right - left, LANE - (frame.failure ? 0 : 6));
    if (right - left > 8 * label.length + 4 && LANE > 12) {
      pen.fillStyle = frame.failure ? "#fff" : "#10151d";
      pen.fillText(label, (Math.max(left, edge) + Math.min(right, width)) / 2, top + LANE / 2 + 1);
    }
  }
  pen.globalAlpha = 1;
  for (const { lane, start } of crashes) drawCrash(pen, x(start), AXIS + (lane + 0.5) * LANE);
  pen.globalAlpha = 0.18;
  pen.fillStyle = colour("soft");
  pen.fillRect(x(0), AXIS, data.warmUp * scale, height);
  drawOverview();
}

// Both ends of a long label are kept, as the replica's number is at the end.
function fitted(pen, label, width) {
  let text = label;
  for (let kept = label.length >> 1; kept > 2 && pen.measureText(text).width > width; kept--) {
    text = `${label.slice(0, kept - 1)}\u2026${label.slice(-kept)}`;
  }
  return text;
}

function drawCrash(pen, x, y) {
  pen.beginPath();
  pen.arc(x, y, LANE / 2 - 2, 0, 2 * Math.PI);
  pen.fillStyle = colour("red");
  pen.fill();
  pen.fillStyle = "#fff";
  pen.fillText("!", x, y + 1);
}

function drawOverview() {
  const { pen, width, height } = penFor(overview), edge = labels(), scale = (width - edge) / total;
  pen.fillStyle = colour("band");
  pen.fillRect(edge, 0, width, height);
  pen.fillStyle = colour("idle");
  pen.fillRect(edge, 0, data.warmUp * scale, height);
  pen.fillStyle = colour("soft");
  pen.fillText(`trace, ${figure(total / 1000)} s`, 6, height / 2, edge - 12);
  if (data.warmUp * scale > 54) {
    pen.fillStyle = colour("ink");
    pen.fillText("warm-up", edge + 5, height / 2);
  }
  if (data.cut !== null) {
    pen.fillStyle = colour("amber");
    pen.fillRect(edge + data.cut * scale, 0, 2, height);
    if ((total - data.cut) * scale > 130) pen.fillText("cut: only failures", edge + data.cut * scale + 6, height / 2);
  }
  pen.fillStyle = colour("red");
  for (const frame of [...failed, ...crashed]) pen.fillRect(edge + endOf(frame) * scale - 2, 0, 2, height);
  pen.strokeStyle = colour("blue");
  pen.lineWidth = 2;
  pen.strokeRect(edge + view.from * scale + 1, 1, Math.max(2, view.length * scale - 2), height - 2);
}

function describe(otherwise = "Point at a task. A click or a tap pins its frame.") {
  const frame = pinned ?? pointedAt?.frame;
  tip.className = frame?.failure || frame?.crashes.length ? "bad" : frame ? "" : "soft";
  tip.textContent = frame ? linesAbout(frame).filter(Boolean).join("\n") : otherwise;
  draw();
}

function linesAbout(frame) {
  const crashTexts = [...new Set(frame.crashes.map((crash) => crash.text))];
  if (frame.name === undefined) return [...crashTexts, "No one frame is known to be the cause."];
  const isTask = pointedAt?.frame === frame && !pointedAt.text;
  return [frameText(frame), ...crashTexts, isTask ? taskText(pointedAt) : tasksText(frame)];
}

function frameText(frame) {
  const source = data.sources.length > 1 ? ` of ${data.sources[frame.source]}` : "";
  const name = frame.name === `${frame.index}` ? "" : `, "${frame.name}"`;
  const outcome = frame.failure ?? `${figure(endOf(frame) - startOf(frame))} ms from first to last`;
  const place = frame === pinned && among.length > 1 ? ` (${among.indexOf(frame) + 1} of ${among.length})` : "";
  return `${frame === pinned ? "Pinned: frame" : "Frame"} ${frame.index}${source}${name}: ${outcome}${place}`;
}

const taskText = ({ lane, length, cpu, queued }) =>
  `${data.lanes[lane]}: ${figure(length)} ms${data.itemLanes.includes(lane) ? " for one item" : ""} ` +
  `(CPU ${figure(cpu)}), after ${figure(queued)} ms in the queue`;

// A lane's tasks are added up, as a node with `map` has one for each item.
function tasksText(frame) {
  return [...new Set(frame.spans.map((span) => span.lane))].map((lane) => {
    const own = frame.spans.filter((span) => span.lane === lane);
    const items = data.itemLanes.includes(lane) ? ` for ${own.length} item${own.length > 1 ? "s" : ""}` : "";
    return `${data.lanes[lane]} ${figure(own.reduce((sum, span) => sum + span.length, 0))} ms${items}`;
  }).join(" · ");
}

function spanAt(event) {
  const lane = Math.floor((event.offsetY - AXIS) / LANE), time = timeAt(event.offsetX);
  let nearest = null, least = (event.pointerType === "touch" ? 12 : 3) * perPixel();
  for (const span of event.offsetX > labels() ? marks : []) {
    const distance = Math.max(span.start - time, time - span.start - span.length) - (span.text ? LANE / 2 * perPixel() : 0);
    if (span.lane === lane && distance < least) [nearest, least] = [span, distance];
  }
  return nearest;
}

// Pins the one after the pinned frame, and brings all its tasks into view.
function goToNext(candidates, none) {
  pinned = candidates[(candidates.indexOf(pinned) + 1) % candidates.length] ?? null;
  pointedAt = null;
  among = candidates;
  if (pinned && marksOf(pinned).length) {
    const length = endOf(pinned) - startOf(pinned) || data.latency || total;
    show(startOf(pinned) - length / 4, 1.5 * length);
  }
  describe(none);
}

// The frames that match in the strictest way in which any does.
function matches(wanted) {
  const number = Number(wanted.match(/^(?:#|frame)?\s*(\d+)$/)?.[1]);
  // A frame is named by its file's stem, perhaps with folders, or without a part such as "_ir".
  const stem = wanted.replaceAll("\\", "/").replace(/\.[a-z0-9]{0,5}$/, ""), file = stem.split("/").at(-1);
  const ways = [
    (name, index) => name === wanted || index === number,
    (name) => name === stem || stem.endsWith(`/${name}`),
    (name) => name.endsWith(`/${file}`),
    (name) => name.includes(wanted),
    (name) => stem !== wanted && file && name.includes(file),
    (name) => stem !== wanted && [..."_-"].some((mark) => file.startsWith(name + mark) || file.endsWith(mark + name)),
  ];
  for (const way of ways) {
    const found = frames.filter((frame) => way(frame.name.toLowerCase(), frame.index));
    if (found.length) return found.sort((a, b) => (b.name === wanted) - (a.name === wanted));
  }
  return [];
}

function search() {
  const wanted = find.value.trim().toLowerCase();
  if (!wanted) return goToNext([]);
  const cut = data.cut === null ? "" : ` After ${figure(data.cut / 1000)} s it has only crashes and failed frames.`;
  goToNext(matches(wanted), `None of the ${frames.length} frames in the timeline has that name or number.${cut}`);
}

function jump(event) {
  if (event.buttons) show((event.offsetX - labels()) / (overview.clientWidth - labels()) * total - view.length / 2, view.length);
}

timeline.onpointerdown = (event) => {
  timeline.setPointerCapture(event.pointerId);
  press = { x: event.clientX, from: view.from, dragged: false };
};
timeline.onpointermove = (event) => {
  if (!press) {
    pointedAt = spanAt(event);
    describe();
  } else if (press.dragged ||= Math.abs(event.clientX - press.x) > DRAG_PX) {
    show(press.from - (event.clientX - press.x) * perPixel(), view.length);
  }
};
timeline.onpointerup = (event) => {
  if (press && !press.dragged) {
    const span = spanAt(event), again = span === pointedAt && span?.frame === pinned;
    among = [];
    pinned = again ? null : span?.frame ?? null;
    pointedAt = again && event.pointerType === "touch" ? null : span;
    describe();
  }
  press = null;
};
timeline.onpointercancel = () => { press = null; };
timeline.onpointerleave = (event) => {
  if (event.pointerType === "touch") return; // a finger leaves after every tap
  pointedAt = null;
  describe();
};
timeline.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return; // plain scrolling stays the page's
  event.preventDefault();
  zoom(Math.exp(event.deltaY / 400), timeAt(event.offsetX));
}, { passive: false });
overview.onpointerdown = overview.onpointermove = jump;
find.oninput = () => { pinned = null; search(); };
find.onkeydown = (event) => { if (event.key === "Enter") search(); };
byId("failed").hidden = !failed.length;
byId("failed").onclick = () => goToNext(failed);
byId("crashed").hidden = !crashed.length;
byId("crashed").onclick = () => goToNext(crashed);
byId("to-mishap")?.addEventListener("click", () => { pinned = null; goToNext(failed.length ? failed : crashed); });
byId("closer").onclick = () => zoom(0.5);
byId("further").onclick = () => zoom(2);
byId("all").onclick = () => show(0, total);
onRestyle(draw);
show(data.warmUp, 3 * data.latency || total);
describe();
