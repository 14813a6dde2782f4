// The timeline. Places are shares of its width, and only what is in sight is drawn.

const ROW = 24;
const MOST_ROWS = 6;
const MOST_ZOOM = 4096;
const CROWD = 300;
const BARS = new Set(["model", "tool", "pause"]);
const timeline = byId("timeline");
const rows = new Map();
let bands = new Map();
let handoffs = [];
let zoom = 1;

const percent = (share) => `${share * 100}%`;

function placed(element, x, end) {
  element.style.left = percent(x);
  if (end !== undefined) element.style.width = percent(end - x);
  return element;
}

/** Gives a band of the height to each lane that these cards concern, and a row within it to each card. */
function arrangeTimeline(shown) {
  const held = lanes.map(() => []);
  for (const card of shown) held[card.lane].push(card);
  handoffs = shown.filter((card) => card.kind === "handoff");
  const receiving = new Set(handoffs.map((card) => card.to));
  let top = 0;
  bands = new Map();
  rows.clear();
  lanes.forEach((lane, n) => {
    if (!held[n].length && !receiving.has(n) && shown.length < events.length) return;
    const rowEnds = [];
    for (const card of held[n]) rows.set(card, BARS.has(card.kind) ? freeRow(rowEnds, card) : 0);
    const height = Math.max(rowEnds.length, 1) * ROW + 4;
    bands.set(n, { lane, held: held[n], top, height });
    top += height;
  });
  byId("lanes").style.height = `${top}px`;
}

/** Calls that ran side by side get a row each. */
function freeRow(rowEnds, card) {
  let row = rowEnds.findIndex((end) => end < card.x);
  if (row < 0) row = Math.min(rowEnds.length, MOST_ROWS - 1);
  rowEnds[row] = card.end;
  return row;
}

function drawTimeline() {
  const { scrollLeft, scrollTop, clientWidth, clientHeight } = timeline;
  const width = Math.max(byId("ticks").clientWidth, 1);
  const view = { width, from: (scrollLeft - 100) / width, to: (scrollLeft + clientWidth) / width };
  const near = ({ top, height }) => top + height > scrollTop - 200 && top < scrollTop + clientHeight + 200;
  const waits = axis.wait * width < 3 ? [] : axis.waits.map((_, n) => waitSpan(n));
  const behind = make(
    "div.behind",
    ...waits.filter(([x, end]) => end > view.from && x < view.to).map((span) => placed(make("div.wait"), ...span)),
    ...inSight(handoffs, view).map(drawHandoff),
  );
  fill(byId("lanes"), [behind, ...[...bands.values()].filter(near).map((band) => drawLane(band, view))]);
  drawTicks(view);
}

/** In a crowd, one card stands for all like it that cover the same few pixels. */
function inSight(all, { width, from, to }) {
  const within = all.filter((card) => card.end >= from && card.x <= to);
  if (within.length < CROWD) return within;
  const spot = (x) => Math.round((x * width) / 4);
  const look = (card) => [card.lane, rows.get(card), card.kind, card.tone, card.flagged, card === selected];
  return [...new Map(within.map((card) => [`${look(card)} ${spot(card.x)} ${spot(card.end)}`, card])).values()];
}

function drawLane({ lane, held, top, height }, view) {
  const name = make(lane.agent ? "b" : "span", lane.agent || "user");
  const label = make("div.label", name, make("span.quiet", brief(lane.about)));
  label.title = brief(lane.about) || lane.agent;
  label.style.paddingLeft = `${14 + Math.min(lane.depth, 6) * 12}px`;
  const element = make("div.lane", label, make("div.track", ...inSight(held, view).map((card) => drawMark(card, view))));
  Object.assign(element.style, { top: `${top}px`, height: `${height}px` });
  return element;
}

function drawMark(card, { width }) {
  const label = { model: brief(card.summary), run: brief(card.summary), tool: card.title, pause: card.title }[card.kind];
  const roomy = (card.end - card.x) * width > 28;
  const mark = make(`div.mark.${card.kind}.${card.tone}`, roomy && label && make("span", label));
  mark.classList.toggle("flagged", Boolean(card.flagged));
  mark.classList.toggle("selected", card === selected);
  mark.dataset.card = card.id;
  mark.title = [card.title, card.status, card.took].filter(Boolean).join(" · ");
  mark.style.top = `${rows.get(card) * ROW}px`;
  return placed(mark, card.x, label !== undefined || card.kind === "task" ? card.end : undefined);
}

function drawHandoff(card) {
  const [from, to] = [bands.get(card.lane).top, bands.get(card.to).top];
  const arrow = placed(make(`div.arrow.${to > from ? "down" : "up"}`), card.x);
  arrow.style.top = `${Math.min(from, to) + ROW / 2 + 2 + (to > from ? 0 : 9)}px`;
  arrow.style.height = `${Math.max(Math.abs(to - from) - 9, 0)}px`;
  return arrow;
}

function waitSpan(n) {
  const x = axis.pieces[n].x + axis.pieces[n].seconds * axis.scale;
  return [x, x + axis.wait];
}

/** Labels the part of the ruler that is in sight: the waits that have room, and round amounts of work between them. */
function drawTicks({ width, from, to }) {
  const least = 80 / (width * axis.scale);
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size >= least);
  const labelled = axis.wait * width >= 40;
  const ticks = [];
  axis.pieces.forEach(({ x, seconds, worked }, n) => {
    const [end, next] = waitSpan(n);
    if (next < from || x > to) return;
    const first = Math.ceil((worked + Math.max(from - x, 0) / axis.scale) / step);
    for (let count = first; count * step <= worked + seconds; count++) {
      const at = x + (count * step - worked) * axis.scale;
      if (at > to || ((labelled ? end : 1) - at) * width < 44) break;
      ticks.push(placed(make("span.tick", amount(count * step, step)), at));
    }
    if (labelled && axis.waits[n]) ticks.push(placed(make("span.waited", axis.waits[n]), end, next));
  });
  fill(byId("ticks"), ticks);
}

function amount(seconds, step) {
  const [value, unit] = step < 0.1 && seconds < 1 ? [seconds * 1000, "ms"] : [seconds, "s"];
  return `${Number(value.toPrecision(9))} ${unit}`;
}

/** Keeps in place what is at `anchor` on the screen: by default the selected mark, or else the middle. */
function zoomBy(factor, anchor) {
  const view = timeline.getBoundingClientRect();
  const chosen = timeline.querySelector(".selected")?.getBoundingClientRect().left;
  anchor ??= chosen > view.left && chosen < view.right ? chosen : view.left + view.width / 2;
  const before = byId("ticks").getBoundingClientRect();
  zoom = Math.min(Math.max(zoom * factor, 1), MOST_ZOOM);
  byId("sheet").style.width = percent(zoom);
  const after = byId("ticks").getBoundingClientRect();
  timeline.scrollLeft += after.left + ((anchor - before.left) / before.width) * after.width - anchor;
  drawTimeline();
}

/** Brings the selected card into sight, by scrolling the timeline alone. */
function pointAtSelected() {
  if (rows.has(selected)) {
    const { clientWidth: width, offsetLeft: labels } = byId("ticks");
    const [across, down] = [timeline.clientWidth - labels, timeline.clientHeight - byId("ruler").offsetHeight];
    const [x, end, y] = [selected.x * width, selected.end * width, bands.get(selected.lane).top + rows.get(selected) * ROW];
    if (y < timeline.scrollTop || y + ROW > timeline.scrollTop + down) timeline.scrollTop = y - down / 2;
    if (end < timeline.scrollLeft || x > timeline.scrollLeft + across - 8) timeline.scrollLeft = x - across / 2;
  }
  drawTimeline();
}

byId("zoom-in").onclick = () => zoomBy(2);
byId("zoom-out").onclick = () => zoomBy(1 / 2);
timeline.onscroll = drawTimeline;
new ResizeObserver(drawTimeline).observe(timeline);
timeline.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 200), event.clientX);
}, { passive: false });
