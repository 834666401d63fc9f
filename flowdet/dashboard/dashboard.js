
const RETRY_MS = 1000, CHART_S = 600;
const AGED_S = 15, OLD_S = 60; // a picture's age is shown from the first, and it is greyed from the second
const ENDINGS = ["finished", "interrupted", "stopped"];
const percent = (share) => `${Math.round(100 * share)}%`;
const hasEnded = (state) => ENDINGS.includes(state?.status);
const isDropping = (source) => source.dropped_per_s > 0.05 * source.incoming_fps;
let points = [], latest = null;

function tile(name, value, more, mood = "") {
  byId(name).className = `tile ${mood}`;
  byId(name).children[1].textContent = value;
  byId(name).children[2].textContent = more || "\u00a0";
}

function showTiles(state) {
  const { frames, latency_ms: latency } = state;
  const restarts = Object.values(state.nodes).reduce((sum, node) => sum + node.restarts, 0);
  const share = (part) => (part ? `${(100 * part / frames.read).toFixed(1)}%` : "");
  tile("fps", figure(state.fps), hasEnded(state) ? "whole run" : `last ${Math.round(state.seconds)} s`);
  tile("latency", latency.p50 ? figure(latency.p50) : "-", latency.p99 && `p99 ${figure(latency.p99)}`);
  tile("cores", `${Math.min(state.cores_used, state.cores).toFixed(1)} of ${state.cores}`,
    `${Math.round(state.shared_memory_bytes / 1e6)} MB shared`);
  tile("done", count(frames.done), state.total && `of ${count(state.total)}`);
  tile("dropped", count(frames.dropped), share(frames.dropped), state.dropped_per_s ? "warn" : "");
  tile("failed", count(frames.failed), share(frames.failed), frames.failed ? "bad" : "");
  tile("restarts", count(restarts), "", restarts ? "warn" : "");
}

// The top of the page

function showStatus(text, mood, stale = false) {
  setText(byId("status"), text);
  byId("status").className = mood;
  document.body.classList.toggle("stale", stale);
}

function showVerdict(state) {
  const stalled = state.verdict.cause === "stalled", failed = state.frames.failed;
  const troubled = stalled || failed > 0 || state.warnings.length > 0;
  const well = ["running", "finished"].includes(state.status) && !troubled;
  showStatus(state.status, state.error ? "bad" : well ? "good" : state.status === "starting" ? "" : "warn");
  setText(byId("failures"), failed ? `with ${counted(failed, "failed frame")}` : "");
  byId("elapsed").textContent = `${hasEnded(state) ? "after" : "for"} ${duration(state.elapsed_s)}`;

  const warnings = byId("warnings");
  warnings.hidden = !state.warnings.length;
  if (warnings.textContent !== state.warnings.join("")) {
    warnings.replaceChildren(...state.warnings.map((text) => element("li", text)));
  }
  let [text, mood] = [state.verdict.text, state.verdict.cause === "source" && state.fps > 0 && !troubled ? "calm" : ""];
  if (state.error) [text, mood] = ["The run stopped on an error.", "alarm"];
  else if (stalled) mood = "alarm";
  else if (!state.frames.read && !hasEnded(state)) [text, mood] = ["Waiting for the first frames.", "waiting"];
  byId("verdict").className = `verdict ${mood}`;
  setText(byId("verdict").firstChild, text);
  setText(byId("advice"), state.error ? "" : state.advice);
  setText(byId("error"), state.error ?? "");
  byId("error").hidden = !state.error;
  // Its text changes by the second. It does not shrink again, so that what lies below it holds still.
  byId("verdict").style.minHeight = `${byId("verdict").offsetHeight}px`;
}

// The graph and the tables

// `members` is the box's node, or all the sources that are folded into it.
function showBox(state, name, box, members) {
  const nodes = members.map((member) => state.nodes[member]), live = nodes.every((node) => node.live);
  const sum = (key) => nodes.reduce((total, node) => total + node[key], 0);
  const load = sum("load") / nodes.length, queued = live ? 0 : sum("queue");
  showLoad(name, load, state.frames.read > 0 && members.includes(state.bottleneck));
  box.querySelector(".caption").textContent =
    `x${sum("replicas")} · ${figure(sum("fps"))}/s · ${live ? "live" : percent(load)}`;
  let queue = box.querySelector(".queue");
  if (!queue) {
    const { x, y, width } = box.querySelector("rect");
    const place = { class: "queue", x: x.baseVal.value + width.baseVal.value / 2, y: y.baseVal.value - 4 };
    queue = box.appendChild(svgElement("text", place));
  }
  queue.textContent = queued >= 0.5 ? `${queued.toFixed(queued < 10 ? 1 : 0)} queued` : "";
}

// A cell is its text, or an element.
function row(name, cells, className = "") {
  const made = element("tr", "", className);
  made.dataset.name = name;
  made.append(element("td", name, "text"), ...cells.map((cell) => (cell instanceof Node ? cell : element("td", cell))));
  return made;
}

// Each figure carries its column's heading, which a phone shows in place of the table's head.
function showRows(table, rows) {
  const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const cell of rows.flatMap((made) => [...made.cells])) {
    if (cell.cellIndex > 0) cell.dataset.heading = headings[cell.cellIndex];
  }
  table.tBodies[0].replaceChildren(...rows);
}

// Phones hide their scroll bars, so a part that is wider than the screen says so in words.
function showScrollCues() {
  for (const cue of document.querySelectorAll(".more")) {
    const part = cue.previousElementSibling;
    cue.hidden = part.scrollWidth <= part.clientWidth + 1;
    part.tabIndex = cue.hidden ? -1 : 0;
  }
}

function sourceCondition(source) {
  if (source.state === "running" && isDropping(source)) {
    return [`dropping ${percent(source.dropped_per_s / (source.dropped_per_s + source.fps))}`, "warn"];
  }
  return [source.state, { running: "good", partial: "warn", stuck: "bad", down: "bad" }[source.state] ?? "soft"];
}

function sourceRow(name, source) {
  const [condition, mood] = sourceCondition(source);
  return row(name, [
    element("td", condition, `text ${mood}`),
    figure(source.incoming_fps),
    figure(source.fps),
    element("td", figure(source.dropped_per_s), isDropping(source) ? "warn" : ""),
    count(source.done),
    count(source.dropped),
    element("td", count(source.failed), source.failed ? "bad" : ""),
  ]);
}

function nodeRow(state, name, node) {
  const own = (text) => (node.live ? "-" : text); // a camera's time is spent waiting for its next frame
  const bar = element("td"), split = bar.appendChild(element("div", "", "split"));
  split.appendChild(element("i", "", "working")).style.width = percent(node.live ? 0 : node.busy);
  split.appendChild(element("i", "", "process")).style.width = percent(node.waiting.process ?? 0);
  const growth = 60 * node.memory_growth_mb_per_s;
  return row(name, [
    node.concurrency > 1 ? `${node.replicas} (${node.concurrency} at once)` : node.replicas,
    figure(node.fps),
    ...[node.capacity_fps, node.mean_ms, node.p99_ms].map(figure).map(own),
    own(percent(node.busy)),
    bar,
    own(node.queue.toFixed(1)),
    node.memory_mb ? figure(node.memory_mb) : "-",
    element("td", Math.abs(growth) < 0.05 ? "0" : growth.toFixed(1), node.leaking ? "bad" : ""),
    element("td", node.restarts, node.restarts ? "bad" : ""),
    element("td", Object.entries(node.counts).map(([what, n]) => `${what} ${count(n)}`).join(", "), "text soft"),
  ], name === state.bottleneck ? "limit" : "");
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

// Charts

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

// Pictures

const views = new Map(); // by source

function addView(source) {
  const frame = byId("pictures").appendChild(element("figure"));
  frame.dataset.source = source;
  frame.append(element("div", "", "blank"), element("mark"), element("figcaption"));
  frame.lastChild.append(element("b", source), element("span"), element("span"));
  Object.assign(frame, { tabIndex: 0, role: "button", ariaExpanded: "false" });
  frame.onkeydown = (press) => {
    if (!["Enter", " "].includes(press.key)) return;
    press.preventDefault(); // a space would scroll the page
    frame.click();
  };
  frame.onclick = () => {
    frame.ariaExpanded = frame.classList.toggle("large");
    frame.scrollIntoView({ block: "nearest" });
    labelView(source);
  };
  views.set(source, { frame, number: 0, caption: "", drawnAt: null });
}

function labelView(name) {
  const { frame, caption, drawnAt } = views.get(name), source = latest.sources[name];
  const age = drawnAt === null ? 0 : (performance.now() - drawnAt) / 1000;
  const dead = ["down", "stuck"].includes(source.state), old = dead || (age > OLD_S && source.state !== "ended");
  const shown = drawnAt === null ? "no picture" : `${duration(age)} old`;
  let mark = drawnAt === null || age > AGED_S ? shown : "";
  if (dead) mark = `${source.state}: ${shown}`;
  else if (source.state === "ended") mark = "ended";
  frame.classList.toggle("old", old);
  Object.assign(frame.querySelector("mark"), { textContent: mark, hidden: !mark });
  // In a grid there is room only for the name and the rate.
  const roomy = views.size <= 2 || frame.classList.contains("large"), [, about, rate] = frame.lastChild.children;
  const dropping = isDropping(source), done = figure(source.fps);
  setText(about, roomy ? caption : "");
  rate.textContent = dropping ? ` · ${done} of ${figure(source.incoming_fps)}/s` : ` · ${done}/s`;
  rate.className = dropping ? "warn" : "";
}

async function showPicture(reply) {
  const source = decodeURIComponent(reply.headers.get("X-Source")), view = views.get(source);
  view.number = reply.headers.get("X-Number");
  const image = Object.assign(new Image(), { alt: `Detections on ${source}`, src: URL.createObjectURL(await reply.blob()) });
  await image.decode();
  const before = view.frame.firstChild;
  before.replaceWith(image);
  if (before.src) URL.revokeObjectURL(before.src);
  else byId("pictures").style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
  view.caption = decodeURIComponent(reply.headers.get("X-Caption")).slice(source.length);
  view.drawnAt = performance.now() - 1000 * reply.headers.get("X-Age");
  labelView(source);
}

// Asks for each picture once the last is shown, so a slow or hidden page is sent fewer and nothing piles up.
async function followViews() {
  for (; !hasEnded(latest); await new Promise(requestAnimationFrame)) {
    try {
      const shown = latest.views.map((source, place) => [place, views.get(source).number]);
      const reply = await fetch(`next.jpg?${new URLSearchParams(shown)}`);
      if (reply.status === 204) continue;
      await showPicture(reply);
    } catch {
      await pause(RETRY_MS);
    }
  }
}

// Following the run

function show(state) {
  if (latest && latest.began !== state.began) return location.reload(); // another run has taken the port
  const first = !latest;
  latest = state;
  if (first && state.views.length) {
    byId("pictures").style.setProperty("--columns", Math.min(6, Math.ceil(Math.sqrt(state.views.length))));
    Object.keys(state.sources).filter((name) => state.views.includes(name)).forEach(addView);
    followViews();
  }
  showVerdict(state);
  showTiles(state);
  for (const name of views.keys()) labelView(name);
  for (const [name, box] of boxes) showBox(state, name, box, Object.hasOwn(state.nodes, name) ? [name] : state.groups[name]);
  showRows(byId("sources"), Object.entries(state.sources).map((entry) => sourceRow(...entry)));
  showRows(byId("nodes"), Object.entries(state.nodes).map((entry) => nodeRow(state, ...entry)));
  showScrollCues();
  showEvents(state.events);
  const newer = state.history.filter((point) => point.t > (points.at(-1)?.t ?? 0));
  points = [...points, ...newer].filter((point) => point.t > state.elapsed_s - CHART_S);
  drawCharts();
}

function showNoAnswer() {
  if (!hasEnded(latest)) showStatus("no answer from the run", "bad", true);
}

// It keeps trying after the end too, for the next run on this port.
function follow() {
  const stream = new EventSource("stream");
  let watchdog;
  stream.onmessage = (message) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(showNoAnswer, ANSWER_MS);
    show(JSON.parse(message.data));
  };
  stream.onerror = () => {
    clearTimeout(watchdog);
    stream.close();
    showNoAnswer();
    setTimeout(follow, RETRY_MS);
  };
}

onRestyle(drawCharts);
onRestyle(showScrollCues);
onRestyle(() => { byId("verdict").style.minHeight = ""; });
drawCharts();
follow();
