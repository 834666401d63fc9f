
// The player: an event's clips, its moment in them, and its still with the zone.

const PORT_NAMES = { rgb: "Colour", ir: "Thermal" };
const AT_THE_MOMENT_S = 0.5; // for this long on either side of the event, the picture has a frame around it
const player = byId("player"), video = player.querySelector("video");
let openEvent = null, playing = null; // the event, and the one of its clips that is loaded
let preferredPort = null; // the last that was chosen: in smoke or at night, one wants thermal for each event

function openPlayer(event) {
  setText(byId("player-title"), whatHappened(event));
  setText(byId("player-place"), whereAndWhen(event));
  player.showModal();
  showStill(event);
  showClipsOf(event);
}

// A clip may become ready, or go, while the player is open.
function renewPlayer(event) {
  if (!player.open || event.id !== openEvent.id) return;
  if (event.still && !openEvent.still) showStill(event);
  if (JSON.stringify([event.clip_state, event.clips]) !== JSON.stringify([openEvent.clip_state, openEvent.clips])) {
    showClipsOf(event);
  }
  openEvent = event;
}

function showClipsOf(event) {
  openEvent = event;
  byId("ports").replaceChildren(...event.clips.map((clip) => {
    const button = element("button", PORT_NAMES[clip.port] ?? clip.port);
    button.dataset.port = clip.port;
    button.onclick = () => {
      preferredPort = clip.port;
      switchTo(clip);
    };
    return button;
  }));
  const clip = event.clips.find((one) => one.port === preferredPort) ?? event.clips[0];
  if (clip) return loadClip(clip, 0, true);
  unloadClip();
  showInPlaceOfClip(CLIP_STATES[event.clip_state][1]);
}

// Each clip starts at a key frame of its own, so the place is kept by its distance from the event.
function switchTo(clip) {
  const shift = clip.moment_s !== null && playing.moment_s !== null ? clip.moment_s - playing.moment_s : 0;
  if (video.ended || video.error) loadClip(clip, 0, true);
  else loadClip(clip, Math.max(0, video.currentTime + shift), !video.paused || video.readyState === 0);
}

function loadClip(clip, from, autoplay) {
  playing = clip;
  for (const button of byId("ports").children) button.ariaPressed = button.dataset.port === clip.port;
  Object.assign(video, { autoplay, src: clip.url });
  video.currentTime = from;
  Object.assign(byId("download"), { href: clip.url, hidden: false });
  showInPlaceOfClip("");
  showMoment();
}

function unloadClip() {
  playing = null;
  video.removeAttribute("src");
  video.load(); // lets go of the connection
  byId("download").hidden = true;
  showMoment();
}

function showInPlaceOfClip(text) {
  setText(byId("player-note"), text);
  video.hidden = Boolean(text);
}

function showMoment() {
  const moment = playing?.moment_s ?? null, length = video.duration;
  byId("timeline").hidden = byId("to-moment").hidden = moment === null || Boolean(video.error);
  video.classList.toggle("at-moment", moment !== null && Math.abs(video.currentTime - moment) <= AT_THE_MOMENT_S);
  if (moment === null) return;
  setText(byId("to-moment"), `Go to the event, at ${moment.toFixed(1)} s`);
  const share = (time) => (length > 0 ? Math.min(1, time / length) : 0);
  byId("timeline").style.setProperty("--played", share(video.currentTime));
  byId("timeline").style.setProperty("--moment", share(moment));
}

// A browser gives one error for a missing file, a dead server and a strange codec, so the server is asked.
async function explainFailure() {
  const clip = playing;
  if (!clip) return;
  const reply = await fetch(clip.url, { method: "HEAD", signal: AbortSignal.timeout(ANSWER_MS) }).catch(() => null);
  if (clip !== playing || !video.error) return;
  if (reply?.ok) showInPlaceOfClip("This browser cannot play the clip. Download it, and open it in a video player.");
  else showInPlaceOfClip(reply?.status === 404 ? CLIP_STATES.gone[1] : whyNotServed(reply));
  byId("download").hidden = !reply?.ok;
  showMoment();
}

function showStill(event) {
  const frame = byId("player-still");
  frame.replaceChildren();
  if (!event.still) return;
  const image = frame.appendChild(Object.assign(new Image(), { alt: `The moment: ${whatHappened(event)}`, src: event.still }));
  image.onerror = () => image.remove();
  image.onload = () => {
    if (!event.shape || !image.isConnected) return;
    frame.append(zoneOutline(event, image), element("figcaption", `The moment, with the zone “${event.zone}” in yellow`));
  };
}

// A still has the camera's pictures side by side, and a zone is in shares of one of them.
function zoneOutline({ shape, size, clips }, { naturalWidth: width, naturalHeight: height }) {
  const pictures = Math.max(1, size ? Math.round(width / height / (size[0] / size[1])) : clips.length);
  const outline = svgElement("svg", { viewBox: `0 0 ${pictures} 1`, preserveAspectRatio: "none", "aria-hidden": true });
  const points = (shape.polygon ?? shape.line).flat().join(" ");
  for (let place = 0; place < pictures; place++) {
    const transform = `translate(${place})`;
    outline.append(...["edge", "zone"].map((name) => svgElement("polygon", { points, transform, class: name })));
  }
  return outline;
}

video.onerror = explainFailure;
video.ontimeupdate = video.ondurationchange = showMoment;
byId("to-moment").onclick = () => {
  video.pause();
  video.currentTime = playing.moment_s;
};
byId("timeline").onclick = (tap) => {
  const { left, width } = byId("timeline").getBoundingClientRect();
  if (video.duration > 0) video.currentTime = video.duration * (tap.clientX - left) / width;
};
byId("close").onclick = () => player.close();
player.onclose = () => {
  if (!player.open) unloadClip(); // it is told late, and may have been opened again
};
