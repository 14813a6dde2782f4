// The panel that shows one card in full. What is long is shown a piece at a time.

const LONG_TEXT = 3000;
const PAGE = 30;
const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;

function showDetails(card) {
  const began = card.at && new Date(card.at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  const facts = [["Agent", card.agent], ["Began", began], ["Took", card.kind !== "run" && card.took], ...card.facts];
  fill(byId("details"), [
    make(`header.${card.kind}`, make("span.dot"), make("h2", card.title), badge(card)),
    pairs("dl.facts", facts.filter(([, value]) => value)),
    ...card.parts.map(([heading, way, content]) => make(`section.${way}`, ...WAYS[way](heading, content))),
  ]);
  byId("details").parentElement.scrollTop = 0;
}

const WAYS = {
  text: (heading, text) => [make("h3", heading), make("div.box", passage(text))],
  fields: (heading, values) => [make("h3", heading), make("div.box", fields(values))],
  messages: conversation,
  prompt: conversation,
  omitted: conversation,
  tools: (heading, set) => [counting(heading, tools[set].length), ...tools[set].map(toolSpec)],
  links: (heading, to) => [counting(heading, to.length), ...paged(to, (position) => entry("button", cards[position]))],
};

function counting(heading, count) {
  return make("h3", heading, count > 1 && make("span.quiet", number(count)));
}

function conversation(heading, ranges) {
  const positions = ranges.flatMap(([start, stop]) => Array.from({ length: stop - start }, (_, n) => start + n));
  const listed = (some) => paged(some, (position) => message(messages[position]));
  const shown = make("div", ...listed(positions), !positions.length && make("p.quiet", "Nothing."));
  const matches = positions.filter((position) => search.inMessage[position]);
  if (matches.length && positions.length > PAGE) {
    shown.prepend(button(".more", `Show only matches (${number(matches.length)})`, () => fill(shown, listed(matches))));
  }
  return [counting(heading, positions.length), shown];
}

/** The first items and the last, with a button between them for more. */
function paged(items, show, head = 2, tail = PAGE) {
  if (items.length <= head + tail + 5) return items.map(show);
  const hidden = items.slice(head, -tail);
  const more = button(".more", `Show more (${number(hidden.length)} hidden)`, () =>
    more.replaceWith(...paged(hidden, show, 0, tail * 2)),
  );
  return [...items.slice(0, head).map(show), more, ...items.slice(-tail).map(show)];
}

function message({ role, name, content = [], calls = [] }) {
  return make(
    `div.box.message.from-${role}`,
    make("div.role", make("b", role), name),
    ...content.map(passage),
    ...paged(calls, ([tool, args]) => make("div.request", make("code", tool), args.length > 0 && fields(args))),
  );
}

function passage(position) {
  const text = texts[position];
  if (PICTURE.test(text)) {
    const picture = Object.assign(make("img"), { src: text, alt: "A picture in the message" });
    picture.onerror = () => picture.replaceWith(words(text));
    return picture;
  }
  return words(text);
}

function words(text) {
  const element = make(/^[[{]\s*["{[\n]/.test(text) ? "div.words.json" : "div.words", ...marked(text.slice(0, LONG_TEXT)));
  if (text.length > LONG_TEXT) {
    element.append(button(".more", `Show all ${number(text.length)} characters`, () => fill(element, marked(text))));
  }
  return element;
}

function marked(text) {
  if (!search.query) return [text];
  const pattern = new RegExp(`(${search.query.replace(/\W/g, "\\$&")})`, "i");
  return text.split(pattern).map((piece, n) => (n % 2 ? make("mark", piece) : piece));
}

function fields(values) {
  return pairs("dl.fields", values.map(([name, value]) => [name, passage(value)]));
}

function pairs(selector, rows) {
  return make(selector, ...rows.flatMap(([name, value]) => [make("dt", name), make("dd", value)]));
}

function toolSpec([name, description, parameters]) {
  return make("details", make("summary", make("code", name)), make("div.box", passage(description), passage(parameters)));
}
