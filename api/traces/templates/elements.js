// The trace's data, and the one way in which elements are made. Text only ever becomes a text node.

const byId = (id) => document.getElementById(id);
const { cards, lanes, axis, messages, tools, texts } = JSON.parse(byId("data").textContent);
const cardsById = new Map(cards.map((card) => [card.id, card]));
const events = cards.filter((card) => card.kind !== "finding");
/** What is searched for, and whether a message holds it. */
const search = { query: "", inMessage: [] };
let selected = null;

/** `make("span.quiet", "text", child)`. Children that are false or missing are left out. */
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.filter(Boolean));
  return element;
}

function button(selector, label, onclick) {
  return Object.assign(make(`button${selector}`, label), { onclick });
}

function fill(parent, children) {
  const fragment = document.createDocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
}

const number = (value) => value.toLocaleString("en");
const brief = (text) => texts[text].slice(0, 200);
const badge = (card) => card.status && make(`span.status.${card.tone}`, card.status);

/** A card in one line. A click anywhere on an element with `data-card` selects that card. */
function entry(tag, card) {
  const line = make(
    `${tag}.entry.${card.kind}`,
    make("span.dot"),
    make("span.agent", card.agent ?? "user"),
    make("b", card.title),
    make("span.summary", brief(card.summary)),
    card.flagged && make("span.status.open.flag", "finding"),
    card.tone !== "good" && badge(card),
    make("span.quiet", card.took),
  );
  line.dataset.card = card.id;
  return line;
}
