// The list of events, and what ties the page together: the filters, the selection and the keys.

const KINDS = {
  model: "Models", tool: "Tools", handoff: "Handoffs", task: "Tasks", pause: "Pauses", artifact: "Artifacts",
  trouble: "Trouble",
};
const LINE = 28;
const list = byId("events");
const only = { kinds: new Set(), agent: null };
let shown = events;

const isTrouble = (card) => card.tone === "bad" || card.status === "unknown" || card.flagged;
const isOf = (card, kind) => card.kind === kind || (kind === "trouble" && isTrouble(card));

/** Only the lines in sight are made. */
function drawList() {
  const first = Math.max(Math.floor(list.scrollTop / LINE) - 10, 0);
  const lines = shown.slice(first, first + 40).map((card, n) => {
    const line = entry("div", card);
    const place = { ariaPosInSet: first + n + 1, ariaSetSize: shown.length, ariaSelected: card === selected };
    Object.assign(line, { id: card === selected ? "current" : "", role: "option" }, place);
    line.style.top = `${(first + n) * LINE}px`;
    return line;
  });
  list.firstElementChild.style.height = `${shown.length * LINE}px`;
  fill(list.firstElementChild, lines);
}

/** Each text is searched once. A running count of the messages that match answers for any range of them. */
function searching(query, inPrompts) {
  const has = (text) => Boolean(text?.toLowerCase().includes(query));
  const found = texts.map(has);
  const inFields = (values) => values.some(([name, value]) => has(name) || found[value]);
  search.inMessage = messages.map(
    ({ content = [], calls = [] }) =>
      content.some((text) => found[text]) || calls.some(([tool, args]) => has(tool) || inFields(args)),
  );
  const before = [0];
  for (const matches of search.inMessage) before.push(before.at(-1) + matches);
  const inRanges = (ranges) => ranges.some(([start, stop]) => before[stop] > before[start]);
  const ways = { text: (text) => found[text], fields: inFields, messages: inRanges, omitted: inRanges };
  if (inPrompts) ways.prompt = inRanges;
  return (card) =>
    [card.id, card.agent, card.title, card.status].some(has) ||
    card.facts.some(([, value]) => has(value)) ||
    card.parts.some(([, way, content]) => ways[way]?.(content));
}

function applyFilters() {
  const query = byId("search").value.trim().toLowerCase();
  Object.assign(search, { query, inMessage: [] });
  const matches = query ? searching(query, byId("prompts").checked) : () => true;
  shown = events.filter(
    (card) =>
      (!only.kinds.size || [...only.kinds].some((kind) => isOf(card, kind))) &&
      (!only.agent || card.agent === only.agent) &&
      matches(card),
  );
  const all = number(events.length);
  byId("count").textContent = shown.length < events.length ? `${number(shown.length)} of ${all}` : all;
  for (const chip of byId("filters").children) chip.ariaPressed = only.kinds.has(chip.value) || chip === agentChip;
  Object.assign(agentChip, { hidden: !only.agent, textContent: `${only.agent} ×` });
  list.scrollTop = 0;
  arrangeTimeline(shown);
  pointAtSelected();
  drawList();
  if (selected) showDetails(selected);
}

function clearFilters() {
  only.kinds.clear();
  only.agent = null;
  byId("search").value = "";
  applyFilters();
}

function filterByAgent(agent) {
  only.agent = agent === only.agent ? null : agent;
  applyFilters();
}

function select(card) {
  if (!card) return;
  selected = card;
  showDetails(card);
  pointAtSelected();
  const position = shown.indexOf(card);
  if (position >= 0) {
    list.scrollTop = Math.min(Math.max(list.scrollTop, (position + 1) * LINE - list.clientHeight), position * LINE);
  }
  drawList();
}

/** A choice by the reader opens the panel on a narrow screen, and goes into the address, to be shared or gone back to. */
function choose(card) {
  if (!card) return;
  select(card);
  document.body.classList.add("inspecting");
  if (window === window.top) history.replaceState(null, "", `#${encodeURIComponent(card.id)}`);
}

function step(by) {
  choose(shown[Math.min(Math.max(shown.indexOf(selected) + by, 0), shown.length - 1)]);
}

function closeDetails() {
  document.body.classList.remove("inspecting");
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  "/": () => byId("search").focus(),
  "+": () => zoomBy(2),
  "=": () => zoomBy(2),
  "-": () => zoomBy(1 / 2),
  0: () => zoomBy(0),
  Escape: () => (closeDetails(), clearFilters()),
};
const LIST_KEYS = {
  ...KEYS,
  ArrowDown: KEYS.j,
  ArrowUp: KEYS.k,
  PageDown: () => step(10),
  PageUp: () => step(-10),
  Home: () => choose(shown[0]),
  End: () => choose(shown.at(-1)),
};
const SEARCH_KEYS = {
  Enter: () => (list.focus(), choose(shown[0])),
  Escape: () => (byId("search").blur(), clearFilters()),
};

document.onkeydown = (event) => {
  const action = ({ search: SEARCH_KEYS, events: LIST_KEYS }[event.target.id] ?? KEYS)[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  action();
};

document.onclick = ({ target }) => {
  const { card, member } = target.closest("[data-card], [data-member]")?.dataset ?? {};
  if (card) choose(cardsById.get(card));
  if (member) filterByAgent(member);
};

byId("theme").onclick = () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};

function kindChip([kind, label]) {
  const chip = button(`.chip.${kind}`, label, () => {
    if (!only.kinds.delete(kind)) only.kinds.add(kind);
    applyFilters();
  });
  chip.prepend(make("span.dot"));
  return Object.assign(chip, { value: kind });
}

const agentChip = button(".chip", "", () => filterByAgent(null));
const present = Object.entries(KINDS).filter(([kind]) => events.some((card) => isOf(card, kind)));
fill(byId("filters"), [...present.map(kindChip), agentChip]);

const followAddress = () => choose(cards.find((card) => `#${encodeURIComponent(card.id)}` === location.hash));
byId("search").oninput = byId("prompts").onchange = applyFilters;
byId("close").onclick = closeDetails;
list.onscroll = drawList;
window.onhashchange = followAddress;

applyFilters();
select(events.findLast((card) => card.kind === "run") ?? events[0]);
followAddress();
