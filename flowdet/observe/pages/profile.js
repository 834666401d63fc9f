
const data = JSON.parse(byId("data").textContent);
for (const [name, load] of Object.entries(data.loads)) showLoad(name, load, name === data.bottleneck);

const spans = data.spans.map(([lane, source, frame, start, length, cpu, queued]) => (
  { lane, source, frame, start, length, cpu, queued }));
const timeline = byId("timeline"), overview = byId("overview"), tip = byId("tooltip");
const AXIS = 20, LABELS = 130;
const LANE = data.lanes.length > 60 ? 12 : data.lanes.length > 24 ? 16 : 22;
const total = spans.reduce((most, span) => Math.max(most, span.start + span.length), 1);
const view = { from: 0, length: total };
let picked = null;

timeline.style.height = `${AXIS + LANE * data.lanes.length}px`;
overview.style.height = "26px";

const sameFrame = (a, b) => a.frame === b.frame && a.source === b.source;
const perPixel = () => view.length / (timeline.clientWidth - LABELS);
const timeAt = (x) => view.from + (x - LABELS) * perPixel();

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
  const scale = 1 / perPixel(), x = (time) => LABELS + (time - view.from) * scale;
  pen.fillStyle = colour("band");
  data.lanes.forEach((_, lane) => lane % 2 || pen.fillRect(0, AXIS + lane * LANE, width, LANE));
  pen.fillStyle = colour("ink");
  data.lanes.forEach((label, lane) => pen.fillText(label, 6, AXIS + (lane + 0.5) * LANE, LABELS - 12));
  pen.beginPath();
  pen.rect(LABELS, 0, width, height);
  pen.clip();

  const step = roundStep(90 / scale);
  for (let tick = Math.ceil(view.from / step) * step; x(tick) < width; tick += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(Math.round(x(tick)), 4, 1, height);
    pen.fillStyle = colour("soft");
    pen.fillText(step >= 100 ? `${+(tick / 1000).toFixed(1)} s` : `${+tick.toFixed(3)} ms`, x(tick) + 4, 10);
  }
  pen.textAlign = "center";
  for (const span of spans) {
    const left = x(span.start), right = left + Math.max(1.5, span.length * scale - 0.5);
    if (right < LABELS || left > width) continue;
    const top = AXIS + span.lane * LANE;
    pen.globalAlpha = picked && !sameFrame(span, picked) ? 0.2 : 1;
    pen.fillStyle = `hsl(${(span.frame * 137.5 + span.source * 70) % 360} 62% 64%)`;
    pen.fillRect(left, top + 2, right - left, LANE - 4);
    if (right - left > 8 * `${span.frame}`.length + 4 && LANE > 12) {
      pen.fillStyle = "#10151d";
      pen.fillText(span.frame, (Math.max(left, LABELS) + Math.min(right, width)) / 2, top + LANE / 2 + 1);
    }
  }
  pen.globalAlpha = 0.18;
  pen.fillStyle = colour("soft");
  pen.fillRect(x(0), AXIS, data.warmUp * scale, height);
  drawOverview();
}

function drawOverview() {
  const { pen, width, height } = penFor(overview), scale = (width - LABELS) / total;
  pen.fillStyle = colour("band");
  pen.fillRect(LABELS, 0, width, height);
  pen.fillStyle = colour("idle");
  pen.fillRect(LABELS, 0, data.warmUp * scale, height);
  pen.fillStyle = colour("soft");
  pen.fillText(`trace, ${figure(total / 1000)} s`, 6, height / 2);
  if (data.warmUp * scale > 54) {
    pen.fillStyle = colour("ink");
    pen.fillText("warm-up", LABELS + 5, height / 2);
  }
  pen.strokeStyle = colour("blue");
  pen.lineWidth = 2;
  pen.strokeRect(LABELS + view.from * scale + 1, 1, Math.max(2, view.length * scale - 2), height - 2);
}

function pick(event) {
  const lane = Math.floor((event.offsetY - AXIS) / LANE), time = timeAt(event.offsetX), slack = 2 * perPixel();
  const near = (span) => span.lane === lane && time >= span.start - slack && time <= span.start + span.length + slack;
  picked = (event.offsetX > LABELS && spans.find(near)) || null;
  tip.hidden = !picked;
  if (picked) {
    const source = data.sources.length > 1 ? ` of ${data.sources[picked.source]}` : "";
    tip.textContent = `${data.lanes[lane]}, frame ${picked.frame}${source}\n` +
      `${figure(picked.length)} ms (CPU ${figure(picked.cpu)}), after ${figure(picked.queued)} ms in the queue`;
    tip.style.left = `${timeline.offsetLeft + Math.min(event.offsetX + 12, timeline.clientWidth - tip.offsetWidth)}px`;
    tip.style.top = `${timeline.offsetTop + event.offsetY + 16}px`;
  }
  draw();
}

function jump(event) {
  if (event.buttons) show((event.offsetX - LABELS) / (overview.clientWidth - LABELS) * total - view.length / 2, view.length);
}

timeline.onpointerdown = (event) => timeline.setPointerCapture(event.pointerId);
timeline.onpointermove = (event) => event.buttons ? show(view.from - event.movementX * perPixel(), view.length) : pick(event);
timeline.onpointerleave = () => { picked = null; tip.hidden = true; draw(); };
timeline.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return; // plain scrolling stays the page's
  event.preventDefault();
  zoom(Math.exp(event.deltaY / 400), timeAt(event.offsetX));
}, { passive: false });
overview.onpointerdown = overview.onpointermove = jump;
byId("closer").onclick = () => zoom(0.5);
byId("further").onclick = () => zoom(2);
byId("all").onclick = () => show(0, total);
onRestyle(draw);
show(data.warmUp, 3 * data.latency || total);
