// Pieces that several screens use.

import { h } from "./dom.js";
import { number } from "./format.js";
import { adjust, linkTo, linkWith, route } from "./route.js";

const SEARCH_DELAY_MS = 150;

export const jobLink = (name, text = name) => h("a", { href: linkTo("job", { name }) }, text);
export const nodeLink = (name) => h("a", { href: linkTo("nodes", { name }) }, name);
export const queueLink = (queue, text = queue) => h("a.quiet", { href: linkTo("jobs", { queue, show: "all" }) }, text);
export const badge = (text, tone = text) => h("span.badge", { "data-tone": tone.toLowerCase() }, text);
export const dash = () => h("span.faint", "–");
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.?]$/.test(text) ? "" : "."}`;

export function card(title, tools, ...body) {
  return h("section.card", { "data-key": title, "aria-label": title }, h("div.heading", h("h2", title), tools), body);
}

// A heading that starts with "#" is over numbers.
export function table(name, headings, rows) {
  const cells = headings.map((text) =>
    h("th", { scope: "col", class: text[0] === "#" ? "num" : "" }, text.replace(/^#/, "")),
  );
  return h("div.scroll", h("table", { class: name }, h("thead", h("tr", cells)), h("tbody", rows)));
}

// `parts` are [kind of use, amount] from the left. What passes `whole` is cut off.
export function bar(whole, parts, mark) {
  const share = (value) => `${whole ? Math.min(100, (100 * value) / whole) : 0}%`;
  return h(
    "div.bar",
    { "aria-hidden": true },
    h(
      "div",
      parts.map(([use, value]) => h("i", { class: use, style: { width: share(value) } })),
    ),
    mark > 0 && h("b", { style: { left: share(mark) } }),
  );
}

// `entries` are [kind of use, text, figure].
export function legend(entries) {
  return h(
    "ul.legend",
    entries.map(([use, text, figure]) => h("li", h("i", { class: use }), text, figure && h("b", figure))),
  );
}

export function pager({ total, page, pages, size }) {
  if (pages === 1) return null;
  const link = (text, to) => {
    const within = Math.min(Math.max(to, 1), pages);
    return h("a.button", { href: linkWith({ page: within }), "aria-disabled": within === page }, text);
  };
  const range = `${number((page - 1) * size + 1)}–${number(Math.min(page * size, total))} of ${number(total)}`;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span", range),
    link("Previous", page - 1),
    link("Next", page + 1),
  );
}

let searchTimer;

export function searchField(hint) {
  return h("input", {
    id: "search",
    type: "search",
    value: route.query.search ?? "",
    placeholder: hint,
    "aria-label": hint,
    autocomplete: "off",
    maxlength: 200,
    oninput({ target }) {
      clearTimeout(searchTimer);
      searchTimer = setTimeout(
        () => target.isConnected && adjust({ search: target.value.trim(), page: null }),
        SEARCH_DELAY_MS,
      );
    },
  });
}

// `options` are [value, text].
export function choice(name, value, options, onchange) {
  const items = options.map(([option, text]) => h("option", { value: option }, text));
  return h("select", { "aria-label": name, value, onchange: (event) => onchange(event.target.value) }, items);
}

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}
