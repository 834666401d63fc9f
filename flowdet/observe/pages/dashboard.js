
const POLL_MS = 1000, CHART_S = 600;
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const percent = (share) => `${Math.round(100 * share)}%`;
const count = (number) => number.toLocaleString("en");
let points = [], began = null;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function duration(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return hours ? `${hours} h ${minutes} min` : `${minutes ? `${minutes} min ` : ""}${Math.floor(seconds % 60)} s`;
}

function tile(name, value, more, mood = "") {
  byId(name).className = `tile ${mood}`;
  byId(name).children[1].textContent = value;
  byId(name).children[2].textContent = more || "\u00a0";
}

function showTiles(state) {
  const { frames, latency_ms: latency } = state;
  const restarts = Object.values(state.nodes).reduce((sum, node) => sum + node.restarts, 0);
  const share = (part) => (part ? `${(100 * part / frames.read).toFixed(1)}% of those read` : "");
  tile("fps", figure(state.fps), `over the last ${Math.round(state.seconds)} s`);
  tile("latency", latency.p50 ? figure(latency.p50) : "-", latency.p99 && `p99 ${figure(latency.p99)}`);
  tile("cores", `${Math.min(state.cores_used, state.cores).toFixed(1)} of ${state.cores}`,
    `${Math.round(state.shared_memory_bytes / 1e6)} MB of shared memory`);
  tile("done", count(frames.done), state.total && `of ${count(state.total)}`);
  tile("dropped", count(frames.dropped), share(frames.dropped), state.dropped_per_s ? "warn" : "");
  tile("failed", count(frames.failed), share(frames.failed), frames.failed ? "bad" : "");
  tile("restarts", count(restarts), "", restarts ? "warn" : "");
}

function showGraph(state, name, node) {
  const box = boxes.get(name);
  showLoad(name, node.live ? 0 : node.busy, state.frames.read > 0 && name === state.bottleneck);
  box.querySelector(".caption").textContent =
    `x${node.replicas} · ${figure(node.fps)}/s · ${node.live ? "live" : percent(node.busy)}`;
  let queue = box.querySelector(".queue");
  if (!queue) {
    const { x, y, width } = box.querySelector("rect");
    queue = box.appendChild(document.createElementNS(drawing.namespaceURI, "text"));
    const place = { class: "queue", x: x.baseVal.value + width.baseVal.value / 2, y: y.baseVal.value - 4 };
    for (const [key, value] of Object.entries(place)) queue.setAttribute(key, value);
  }
  queue.textContent = node.queue >= 0.5 && !node.live ? `${node.queue.toFixed(node.queue < 10 ? 1 : 0)} queued` : "";
}

function nodeRow(state, name, node) {
  const row = element("tr", "", name === state.bottleneck ? "limit" : "");
  const own = (text) => (node.live ? "-" : text); // a camera's time is spent waiting for its next frame
  const bar = element("div", "", "split");
  bar.appendChild(element("i", "", "working")).style.width = percent(node.live ? 0 : node.busy);
  bar.appendChild(element("i", "", "process")).style.width = percent(node.waiting.process ?? 0);
  const cells = [node.replicas, figure(node.fps), ...[node.capacity_fps, node.mean_ms, node.p99_ms].map(figure).map(own)];
  row.append(element("td", name, "text"), ...[...cells, own(percent(node.busy))].map((text) => element("td", text)));
  row.appendChild(element("td")).append(bar);
  row.append(
    element("td", own(node.queue.toFixed(1))),
    element("td", node.restarts, node.restarts ? "bad" : ""),
    element("td", Object.entries(node.counts).map(([what, n]) => `${what} ${count(n)}`).join(", "), "text soft"));
  return row;
}

function showEvents(events) {
  const list = byId("events"), all = JSON.stringify(events);
  if (list.shown === all) return; // so that text can be selected
  list.shown = all;
  list.replaceChildren(...[...events].reverse().map((event) => {
    const item = element("li");
    item.append(
      element("time", new Date(1000 * event.at).toLocaleTimeString("en-GB")),
      element("span", event.text, event.kind === "failure" ? "bad" : ""));
    return item;
  }));
  if (!events.length) list.append(element("li", "Nothing so far.", "soft"));
}

function drawChart(canvas, lines) {
  const { pen, width, height } = penFor(canvas);
  const [left, top, bottom] = [44, 8, height - 18];
  const now = points.at(-1)?.t ?? 0, span = Math.min(CHART_S, Math.max(30, now - (points[0]?.t ?? 0)));
  const most = Math.max(0.1, ...points.flatMap((point) => Object.keys(lines).map((key) => point[key] ?? 0)));
  const step = roundStep(most / 4), ceiling = step * Math.ceil(1.03 * most / step);
  const x = (t) => width - 4 - (now - t) / span * (width - 4 - left), y = (v) => bottom - v / ceiling * (bottom - top);
  pen.textAlign = "right";
  for (let value = 0; value <= ceiling * 1.001; value += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(left, Math.round(y(value)), width - left, 1);
    pen.fillStyle = colour("soft");
    pen.fillText(+value.toPrecision(6), left - 6, y(value));
  }
  const every = [10, 30, 60, 120, 300].find((seconds) => span / seconds <= (width - left) / 80) ?? CHART_S;
  for (let ago = 0; ago < span; ago += every) {
    pen.fillText(ago ? (every < 60 ? `-${ago} s` : `-${ago / 60} min`) : "now", x(now - ago), bottom + 11);
  }
  pen.lineWidth = 2;
  pen.lineJoin = "round";
  for (const [key, hue] of Object.entries(lines)) {
    if (!points.some((point) => point[key])) continue;
    pen.strokeStyle = colour(hue);
    pen.beginPath();
    points.forEach((point, n) => {
      if (point[key] !== null) pen[points[n - 1]?.[key] == null ? "moveTo" : "lineTo"](x(point.t), y(point[key]));
    });
    pen.stroke();
  }
}

function drawCharts() {
  drawChart(byId("rates"), { dropped: "amber", fps: "blue" });
  drawChart(byId("latencies"), { p99: "red", p50: "blue" });
}

function showStatus(text, off) {
  Object.assign(byId("status"), { textContent: text, className: off ? "off" : "" });
  document.body.classList.toggle("stale", off);
}

function show(state) {
  showStatus(state.status, false);
  byId("elapsed").textContent = `for ${duration(state.elapsed_s)}`;
  if (state.frames.read) {
    byId("verdict").firstChild.textContent = state.verdict.text;
    byId("verdict").classList.toggle("calm", state.verdict.cause === "source" && state.fps > 0);
  }
  showTiles(state);
  const nodes = [...Object.entries(state.nodes)];
  for (const [name, node] of nodes) showGraph(state, name, node);
  byId("nodes").tBodies[0].replaceChildren(...nodes.map(([name, node]) => nodeRow(state, name, node)));
  showEvents(state.events);
  points = [...points, ...state.history].filter((point) => point.t > state.elapsed_s - CHART_S);
  drawCharts();
}

// Asks for each picture once the last is shown, so a slow or hidden page is sent fewer and nothing piles up.
async function followView(source) {
  const frame = byId("pictures").appendChild(element("figure"));
  const image = frame.appendChild(Object.assign(new Image(), { alt: `Detections on ${source}`, hidden: true }));
  const caption = frame.appendChild(element("figcaption", "Waiting for a picture."));
  for (let after = 0; ; await new Promise(requestAnimationFrame)) {
    try {
      const reply = await fetch(`view.jpg?${new URLSearchParams({ source, after })}`);
      if (reply.status === 204) continue;
      if (!reply.ok) throw new Error(reply.statusText);
      const before = image.src;
      image.src = URL.createObjectURL(await reply.blob());
      URL.revokeObjectURL(before);
      await image.decode();
      image.hidden = false;
      after = reply.headers.get("X-Number");
      caption.textContent = decodeURIComponent(reply.headers.get("X-Caption"));
    } catch {
      await pause(POLL_MS);
    }
  }
}

async function follow() {
  for (;; await pause(POLL_MS)) {
    let state;
    try {
      const reply = await fetch(`state?after=${points.at(-1)?.t ?? 0}`, { signal: AbortSignal.timeout(10_000) });
      if (reply.status === 503) continue;
      state = await reply.json();
    } catch {
      showStatus("ended or out of reach", true);
      continue;
    }
    if (began === null) state.views.forEach(followView);
    else if (began !== state.began) return location.reload(); // another run has taken the port
    began = state.began;
    show(state);
  }
}

onRestyle(drawCharts);
drawCharts();
follow();
