// The timeline. Places are shares of its width, so zooming only widens the sheet.

const ROW = 24;
const MOST_ROWS = 8;
const MOST_ZOOM = 4096;
const BARS = new Set(["model", "tool", "pause"]);
const timeline = byId("timeline");
const marks = new Map();
let zoom = 1;

const percent = (share) => `${share * 100}%`;

function placed(element, x, end) {
  element.style.left = percent(x);
  if (end !== undefined) element.style.width = percent(end - x);
  return element;
}

/** Draws the lanes that hold any of the cards. */
function drawTimeline(shown) {
  const held = lanes.map(() => []);
  for (const card of shown) held[card.lane].push(card);
  const handoffs = shown.filter((card) => card.kind === "handoff");
  const receiving = new Set(handoffs.map((card) => card.to));
  const tops = [];
  const drawn = [];
  let top = 0;
  marks.clear();
  lanes.forEach((lane, n) => {
    if (!held[n].length && !receiving.has(n) && shown.length < events.length) return;
    const [element, height] = drawLane(lane, held[n]);
    drawn.push(element);
    tops[n] = top;
    top += height;
  });
  const behind = make("div.behind");
  fill(behind, [...axis.waits.map(drawWait), ...handoffs.map((card) => drawHandoff(card, tops))]);
  fill(byId("lanes"), [behind, ...drawn]);
  drawTicks();
}

function drawLane(lane, held) {
  const track = make("div.track");
  const rowEnds = [];
  for (const card of held) {
    const row = BARS.has(card.kind) ? freeRow(rowEnds, card) : 0;
    const mark = drawMark(card);
    mark.style.top = `${row * ROW}px`;
    marks.set(card, mark);
    track.append(mark);
  }
  const label = make("div.label", make(lane.agent ? "b" : "span", lane.agent || "user"), make("span.quiet", brief(lane.about)));
  label.title = brief(lane.about) || lane.agent;
  label.style.paddingLeft = `${14 + Math.min(lane.depth, 6) * 12}px`;
  const element = make("div.lane", label, track);
  const height = Math.max(rowEnds.length, 1) * ROW + 4;
  element.style.height = `${height}px`;
  return [element, height];
}

/** Calls that ran side by side get a row each. */
function freeRow(rowEnds, card) {
  let row = rowEnds.findIndex((end) => end <= card.x);
  if (row < 0) row = Math.min(rowEnds.length, MOST_ROWS - 1);
  rowEnds[row] = card.end;
  return row;
}

function drawMark(card) {
  const label = { model: brief(card.summary), run: brief(card.summary), tool: card.title, pause: card.title }[card.kind];
  const mark = make(`div.mark.${card.kind}.${card.tone}`, label && make("span", label.slice(0, 120)));
  mark.classList.toggle("flagged", Boolean(card.flagged));
  mark.dataset.card = card.id;
  mark.title = [card.title, card.status, card.took].filter(Boolean).join(" · ");
  return placed(mark, card.x, label !== undefined || card.kind === "task" ? card.end : undefined);
}

function waitSpan(n) {
  const x = axis.pieces[n].x + axis.pieces[n].seconds * axis.scale;
  return [x, x + axis.wait];
}

function drawWait(_, n) {
  return placed(make("div.wait"), ...waitSpan(n));
}

function drawHandoff(card, tops) {
  const [from, to] = [tops[card.lane], tops[card.to]];
  const arrow = placed(make(`div.arrow.${to > from ? "down" : "up"}`), card.x);
  arrow.style.top = `${Math.min(from, to) + ROW / 2 + 2 + (to > from ? 0 : 9)}px`;
  arrow.style.height = `${Math.max(Math.abs(to - from) - 9, 0)}px`;
  return arrow;
}

/** Labels the part of the ruler that is in sight: the waits that have room, and round amounts of work between them. */
function drawTicks() {
  const width = byId("ticks").clientWidth;
  const [from, to] = [timeline.scrollLeft / width, (timeline.scrollLeft + timeline.clientWidth) / width];
  const least = 80 / (width * axis.scale);
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size >= least);
  const labelled = axis.wait * width >= 36;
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
  drawTicks();
}

/** Marks a card, and scrolls to it within the timeline alone. */
function pointAt(card) {
  timeline.querySelector(".selected")?.classList.remove("selected");
  const mark = marks.get(card);
  if (!mark) return;
  mark.classList.add("selected");
  const [at, view] = [mark.getBoundingClientRect(), timeline.getBoundingClientRect()];
  const labels = byId("ruler").firstElementChild.getBoundingClientRect();
  if (at.top < labels.bottom || at.bottom > view.bottom) timeline.scrollTop += at.top - view.top - view.height / 2;
  if (at.right < labels.right || at.left > view.right) timeline.scrollLeft += at.left - (labels.right + view.right) / 2;
}

byId("zoom-in").onclick = () => zoomBy(2);
byId("zoom-out").onclick = () => zoomBy(1 / 2);
timeline.onscroll = drawTicks;
new ResizeObserver(drawTicks).observe(timeline);
timeline.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 200), event.clientX);
}, { passive: false });
