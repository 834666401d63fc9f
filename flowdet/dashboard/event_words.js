
// An event and its clip in words, for the list and the player.

// For each `clip_state`: what a card says, and what the player says in place of the clip.
const CLIP_STATES = {
  ready: ["clip ready", ""],
  cutting: ["clip being cut", "The clip is being cut. It plays here as soon as it is ready."],
  waiting: ["clip not cut yet", "The run stopped before this clip was cut. Resuming the run cuts it."],
  gone: ["clip gone", "The clip is gone: it was deleted, or there was no footage of that time."],
  none: ["no clip", "This graph saves no clips."],
};
const ANSWER_MS = 10_000; // a server that takes longer does not answer
const NO_ANSWER = "flowdet does not answer. If the run has ended, “flowdet view RUN_FOLDER” shows its events and clips.";
const NO_TOKEN = "The token is not accepted. Open the address that flowdet printed.";

const isTimed = (event) => typeof event.time === "number";
// A camera's frames have the clock's time, and a file's have the seconds from its start.
const isByTheClock = (event) => event.time > 1e9;

function whatHappened({ label, track, kind, zone, direction, dwell_s: dwell }) {
  const verb = new Map([["enter", "enters"], ["leave", "leaves"], ["cross", "crosses"]]).get(kind) ?? kind;
  const words = [label, track != null && `#${track}`, verb, zone, direction && `(${direction})`, dwell && `after ${duration(dwell)}`];
  return words.filter(Boolean).join(" ") || "event";
}

function clockTime(time) {
  const date = new Date(1000 * time), year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString("en-GB", { year, day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit" });
}

// To the second, also after the first hour, so that it can be found in the file.
const timeInFile = (time) => (time < 3600 ? duration(time) : `${duration(time)} ${duration(time % 60)}`);

function whereAndWhen(event) {
  const when = isTimed(event) && (isByTheClock(event) ? clockTime(event.time) : `at ${timeInFile(event.time)}`);
  return [event.source, event.file, when].filter(Boolean).join(", ");
}

// `reply` is missing if the request got none.
function whyNotServed(reply) {
  return [401, 403].includes(reply?.status) ? NO_TOKEN : NO_ANSWER;
}
