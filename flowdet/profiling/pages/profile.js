
const data = JSON.parse(byId("data").textContent);
for (const [name, load] of Object.entries(data.loads)) showLoad(name, load, name === data.bottleneck);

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

const frames = data.frames.map(([source, index, name, failure]) => ({ source, index, name, failure, spans: [] }));
const spans = data.spans.map(([lane, number, start, length, cpu, queued]) => (
  { lane, frame: frames[number], start, length, cpu, queued }));
for (const span of spans) span.frame.spans.push(span);
const failed = frames.filter((frame) => frame.failure);

const timeline = byId("timeline"), overview = byId("overview"), tip = byId("tooltip"), find = byId("find");
const AXIS = 20, DRAG_PX = 6;
const LANE = data.lanes.length > 60 ? 12 : data.lanes.length > 24 ? 16 : 22;
const total = spans.reduce((most, span) => Math.max(most, span.start + span.length), 1);
const view = { from: 0, length: total };
let pinned = null, pointedAt = null, press = null;

timeline.style.height = `${AXIS + LANE * data.lanes.length}px`;
overview.style.height = "26px";

const labels = () => Math.min(130, timeline.clientWidth / 4);
const perPixel = () => view.length / (timeline.clientWidth - labels());
const timeAt = (x) => view.from + (x - labels()) * perPixel();
const startOf = (frame) => Math.min(...frame.spans.map((span) => span.start));
const endOf = (frame) => Math.max(...frame.spans.map((span) => span.start + span.length));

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
  data.lanes.forEach((label, lane) => pen.fillText(label, 6, AXIS + (lane + 0.5) * LANE, edge - 12));
  pen.beginPath();
  pen.rect(edge, 0, width, height);
  pen.clip();

  const step = roundStep(90 / scale);
  for (let tick = Math.ceil(view.from / step) * step; x(tick) < width; tick += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(Math.round(x(tick)), 4, 1, height);
    pen.fillStyle = colour("soft");
    pen.fillText(step >= 100 ? `${+(tick / 1000).toFixed(1)} s` : `${+tick.toFixed(3)} ms`, x(tick) + 4, 10);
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
  pen.globalAlpha = 0.18;
  pen.fillStyle = colour("soft");
  pen.fillRect(x(0), AXIS, data.warmUp * scale, height);
  drawOverview();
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
  pen.fillStyle = colour("red");
  for (const frame of failed) pen.fillRect(edge + endOf(frame) * scale - 2, 0, 2, height);
  pen.strokeStyle = colour("blue");
  pen.lineWidth = 2;
  pen.strokeRect(edge + view.from * scale + 1, 1, Math.max(2, view.length * scale - 2), height - 2);
}

function describe(otherwise = "Point at a task. A click or a tap pins its frame.") {
  const frame = pinned ?? pointedAt?.frame;
  tip.className = frame?.failure ? "bad" : frame ? "" : "soft";
  tip.textContent = frame ? `${frameText(frame)}\n${pointedAt?.frame === frame ? taskText(pointedAt) : tasksText(frame)}` : otherwise;
  draw();
}

function frameText(frame) {
  const source = data.sources.length > 1 ? ` of ${data.sources[frame.source]}` : "";
  const name = frame.name === `${frame.index}` ? "" : `, "${frame.name}"`;
  const outcome = frame.failure ?? `${figure(endOf(frame) - startOf(frame))} ms from first to last`;
  return `${frame === pinned ? "Pinned: frame" : "Frame"} ${frame.index}${source}${name}: ${outcome}`;
}

const taskText = ({ lane, length, cpu, queued }) =>
  `${data.lanes[lane]}: ${figure(length)} ms (CPU ${figure(cpu)}), after ${figure(queued)} ms in the queue`;
const tasksText = (frame) => frame.spans.map((span) => `${data.lanes[span.lane]} ${figure(span.length)} ms`).join(" · ");

function spanAt(event) {
  const lane = Math.floor((event.offsetY - AXIS) / LANE), time = timeAt(event.offsetX);
  let nearest = null, least = (event.pointerType === "touch" ? 12 : 3) * perPixel();
  for (const span of event.offsetX > labels() ? spans : []) {
    const distance = Math.max(span.start - time, time - span.start - span.length);
    if (span.lane === lane && distance < least) [nearest, least] = [span, distance];
  }
  return nearest;
}

// Pins the one after the pinned frame, and brings all its tasks into view.
function goToNext(candidates, none) {
  pinned = candidates[(candidates.indexOf(pinned) + 1) % candidates.length] ?? null;
  pointedAt = null;
  if (pinned) {
    const length = endOf(pinned) - startOf(pinned);
    show(startOf(pinned) - length / 4, 1.5 * length);
  }
  describe(none);
}

function search() {
  const wanted = find.value.trim().toLowerCase();
  if (!wanted) return goToNext([]);
  const named = frames.filter((frame) => frame.name.toLowerCase().includes(wanted));
  const exact = named.filter((frame) => frame.name.length === wanted.length);
  goToNext(exact.length ? exact : named, `None of the ${frames.length} frames in the timeline has that in its name.`);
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
byId("closer").onclick = () => zoom(0.5);
byId("further").onclick = () => zoom(2);
byId("all").onclick = () => show(0, total);
onRestyle(draw);
show(data.warmUp, 3 * data.latency || total);
describe();
