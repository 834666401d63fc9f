
// The list of events: its filters, its pages, and cards that stay in their places while someone looks.

const RENEW_MS = 2000, MOST_RENEWED = 200;
const filters = byId("filters"), cardList = byId("clip-list");
const cards = new Map(); // by id: the list's item, and the event as last heard of
// `trail` has the `before` of each page that led here, and so is empty on the newest page.
let listing = { query: {}, trail: [], next: null, total: 0, unseen: 0 };
let pagesAsked = 0, isInSight = false;
let pageOwed = []; // the trail of a page that was asked for and has not come, or null

async function ask(path, query = {}) {
  const signal = AbortSignal.timeout(ANSWER_MS);
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { signal }).catch(() => null);
  const answer = reply?.ok ? await reply.json().catch(() => null) : null;
  setText(byId("list-note"), answer ? "" : whyNotServed(reply));
  return answer;
}

// Filters

function chosenFilters() {
  const query = Object.fromEntries([...new FormData(filters)].filter(([, value]) => value !== ""));
  const seconds = (input) => (input.type === "number" ? input.valueAsNumber : new Date(input.value) / 1000);
  if (query.since) query.since = seconds(filters.elements.since);
  if (query.until) query.until = seconds(filters.elements.until) + 0.999; // cards show whole seconds
  return query;
}

// Options are only added, since a menu that is open must not change under the finger.
function showChoices(choices) {
  for (const [key, values] of Object.entries(choices)) {
    const menu = filters.elements[key], known = new Set([...menu.options].map((option) => option.value));
    for (const value of values.filter((one) => !known.has(one))) {
      const following = [...menu.options].find((option) => option.value > value);
      menu.add(new Option(value, value), following);
    }
  }
}

function fitTimeFilters(event) {
  const inputs = [filters.elements.since, filters.elements.until];
  if (!event || !isTimed(event) || inputs.some((input) => input.value || input === document.activeElement)) return;
  const type = isByTheClock(event) ? "datetime-local" : "number";
  for (const input of inputs.filter((one) => one.type !== type)) input.type = type;
}

// Cards

function newCard(event) {
  const item = element("li"), button = item.appendChild(element("button"));
  item.dataset.id = event.id;
  button.append(
    element("span", "", "still"),
    element("b", whatHappened(event)),
    element("span", whereAndWhen(event), "soft"),
    element("span", "", "state"));
  button.onclick = () => openPlayer(cards.get(event.id).event);
  return { item };
}

function renewCard(event) {
  const { item } = Object.assign(cards.get(event.id), { event }), still = item.querySelector(".still");
  item.dataset.state = event.clip_state;
  setText(item.querySelector(".state"), CLIP_STATES[event.clip_state][0]);
  if (event.still && !still.firstChild) {
    const image = still.appendChild(Object.assign(new Image(), { alt: "", loading: "lazy", src: event.still }));
    image.onerror = () => image.remove();
  }
  renewPlayer(event);
}

// Items are kept from one page to the next, so that stills load once and a tap is not lost.
function showCards(events) {
  const listed = new Set(events.map((event) => event.id));
  for (const [id, { item }] of cards) {
    if (!listed.has(id) && cards.delete(id)) item.remove();
  }
  events.forEach((event, place) => {
    if (!cards.has(event.id)) cards.set(event.id, newCard(event));
    const { item } = cards.get(event.id);
    if (cardList.children[place] !== item) cardList.insertBefore(item, cardList.children[place] ?? null);
    renewCard(event);
  });
}

// Pages

const pageQuery = (query, trail) => (trail.length ? { ...query, before: trail.at(-1) } : query);

function showCounts() {
  const { query, trail, next, total, unseen } = listing;
  const nothing = Object.keys(query).length ? "No event passes these filters." : "No events so far.";
  setText(byId("found"), total ? `${counted(total, "event")}${trail.length ? `, page ${trail.length + 1}` : ""}` : nothing);
  setText(byId("unseen"), `Show ${counted(unseen, "new event")}`);
  byId("unseen").hidden = !unseen;
  byId("newest").disabled = byId("newer").disabled = !trail.length;
  byId("older").disabled = !next;
  byId("pages").hidden = !trail.length && !next;
  if (total) byId("clips").classList.add("used");
}

// An answer counts only if no later question has been asked, since answers may overtake each other.
async function showPage(trail, isStillWanted = () => true) {
  const query = chosenFilters(), asked = ++pagesAsked;
  const page = await ask("events", pageQuery(query, trail));
  if (!page || asked !== pagesAsked) return;
  pageOwed = null;
  if (!isStillWanted()) return;
  const unseen = trail.length ? listing.unseen + Math.max(0, page.total - listing.total) : 0;
  listing = { query, trail, next: page.next, total: page.total, unseen };
  showCards(page.events);
  showCounts();
  fitTimeFilters(page.events[0]);
}

// Unlike a page that the list takes by itself, one that someone has asked for is tried until it comes.
function askForPage(trail) {
  pageOwed = trail;
  return showPage(trail);
}

// The button that was pressed may be gone or disabled afterwards, so the keyboard goes on from the first card.
async function turnTo(trail) {
  await askForPage(trail);
  if (pageOwed) return;
  cardList.querySelector("button")?.focus({ preventScroll: true });
  if (byId("list-bar").getBoundingClientRect().top < 0) byId("list-bar").scrollIntoView();
}

// Following the log

function mayMove() {
  if (listing.trail.length || player.open) return false;
  return !cards.size || byId("follow").checked || !(isInSight || cardList.contains(document.activeElement));
}

// Renews the cards that are there, and only counts the events that have come since.
async function renewInPlace() {
  const held = listing, shown = [...cards.values()].map((card) => card.event), times = shown.map((event) => event.time);
  const stretch = { since: Math.min(...times), until: Math.max(...times), limit: MOST_RENEWED };
  const samePage = shown.length && shown.every(isTimed) ? { ...held.query, ...stretch } : pageQuery(held.query, held.trail);
  const [page, all] = await Promise.all([ask("events", samePage), ask("events", { ...held.query, limit: 1 })]);
  if (!page || !all || held !== listing) return;
  page.events.filter((event) => cards.has(event.id)).forEach(renewCard);
  // The total also falls, when the disk budget deletes old events.
  Object.assign(listing, { unseen: held.unseen + Math.max(0, all.total - held.total), total: all.total });
  showCounts();
}

async function followEvents() {
  for (; ; await pause(RENEW_MS)) {
    if (document.hidden) continue;
    if (pageOwed) await showPage(pageOwed);
    else if (mayMove()) await showPage([], mayMove);
    else await renewInPlace();
    if (cards.size || listing.total) showChoices(await ask("choices") ?? {});
  }
}

filters.onchange = () => askForPage([]);
filters.onsubmit = (submission) => submission.preventDefault();
byId("clear").onclick = () => {
  filters.reset();
  askForPage([]);
};
byId("unseen").onclick = byId("newest").onclick = () => turnTo([]);
byId("newer").onclick = () => turnTo(listing.trail.slice(0, -1));
byId("older").onclick = () => turnTo([...listing.trail, listing.next]);
new IntersectionObserver((changes) => { isInSight = changes.at(-1).isIntersecting; }).observe(cardList);
followEvents();
