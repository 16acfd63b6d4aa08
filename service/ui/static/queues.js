// The queue tree, for one resource type.

import { h } from "./dom.js";
import { amount, amountOf, label, number, resources } from "./format.js";
import { badge, bar, card, dash, legend, queueLink, table } from "./parts.js";
import { adjust } from "./route.js";

const MOST_OPEN_AT_FIRST = 40; // In a larger tree, only root starts open.
const CHILDREN_AT_A_TIME = 100;

const opened = new Map(); // By path: how many of its children the reader chose to see.
const parentOf = (path) => path.slice(0, Math.max(0, path.lastIndexOf(".")));

function open(path, count) {
  opened.set(path, count);
  adjust({});
}

export function queueTree(data) {
  const kind = data.resource;
  const children = Map.groupBy(data.queues, (queue) => parentOf(queue.name));

  function rows(queue, depth, ceilingAbove) {
    const below = children.get(queue.name) ?? [];
    const startsOpen = !depth || data.queues.length <= MOST_OPEN_AT_FIRST;
    const count = opened.get(queue.name) ?? (startsOpen ? CHILDREN_AT_A_TIME : 0);
    const ceiling = Math.min(ceilingAbove, amountOf(queue.max, kind) ?? Infinity);
    const toggle = h("button.icon.toggle", {
      "aria-expanded": count > 0,
      "aria-label": `Queues in ${queue.name}`,
      onclick: () => open(queue.name, count ? 0 : CHILDREN_AT_A_TIME),
    });
    return [
      queueRow(queue, kind, depth, ceiling, below.length ? toggle : h("span.toggle")),
      below.slice(0, count).map((child) => rows(child, depth + 1, ceiling)),
      count > 0 && below.length > count && moreRow(queue.name, count, below.length - count),
    ];
  }

  const tree = (children.get("") ?? []).map((root) => rows(root, 0, amountOf(data.capacity, kind) ?? 0));
  const key = legend([
    ["used", "Used"],
    ["placeholder", "Placeholder"],
    ["pending", "Pending"],
    ["mark", "Guaranteed"],
  ]);
  const headings = ["Queue", `${label(kind)}, up to its limit`, "#Used", "#Guaranteed", "#Max", "#Pending", "#Waiting"];
  return card("Queues", key, table("queues", headings, tree));
}

function queueRow(queue, kind, depth, ceiling, toggle) {
  const of = (name) => amountOf(queue[name], kind) ?? 0;
  const cell = (name, shown) => h("td.num", { title: resources(queue[name]) }, shown ? amount(kind, of(name)) : dash());
  const parts = [
    ["used", of("used") - of("placeholder")],
    ["placeholder", of("placeholder")],
    ["pending", of("pending")],
  ];
  return h(
    "tr",
    { "data-key": queue.name },
    h(
      "th",
      { scope: "row", title: queue.name, style: { "--depth": depth } },
      h("div", toggle, queueLink(queue.name, queue.name.split(".").at(-1)), queue.draining && badge("draining")),
    ),
    h("td.gauge", bar(Math.max(ceiling, of("used")), parts, of("guaranteed"))),
    cell("used", true),
    cell("guaranteed", of("guaranteed")),
    cell("max", Object.hasOwn(queue.max, kind)),
    cell("pending", of("pending")),
    h("td.num", queue.waiting ? number(queue.waiting) : dash()),
  );
}

function moreRow(path, count, left) {
  const button = h(
    "button",
    { onclick: () => open(path, count + CHILDREN_AT_A_TIME) },
    `${number(left)} more in ${path}`,
  );
  return h("tr", { "data-key": `${path} more` }, h("td", { colspan: 7 }, button));
}
