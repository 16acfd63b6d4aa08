// The map with its key, and one node's contents.

import { controlsNotice, deviceDrainLines, drainLine, drainLines, signature } from "./controls.js";
import { h } from "./dom.js";
import { amount, amountOf, counted, label, number, resources } from "./format.js";
import { deviceTable } from "./gpus.js";
import { memberTable } from "./job.js";
import { shares } from "./nodemap.js";
import { badge, bar, card, choice, empty, legend, named, pager, searchField, table } from "./parts.js";
import { adjust, linkTo, linkWith, route } from "./route.js";

const USES = {
  running: "Running",
  placeholder: "Placeholder",
  foreign: "Other schedulers",
  reserved: "Reserved",
  drained: "Drained",
  free: "Free",
};
const ALWAYS_IN_KEY = ["running", "placeholder", "reserved", "free"];
const STATES = {
  drained: (count) => counted(count, "drained node"),
  maintenance: (count) => `${counted(count, "node")} due for maintenance`,
  reserved: (count) => counted(count, "reserved node"),
};
const NODES_PER_PAGE = 25;
const cellsOf = new WeakMap(); // So that the map sees that nothing has changed.

export function nodesScreen(data, query) {
  const { nodes } = data;
  const matching = nodes.name.length < nodes.total ? `${number(nodes.name.length)} of ` : "";
  const { time } = data.moment;
  const count = h("span.faint", matching + counted(nodes.total, "node"));
  return [
    h("h1.unseen", "Nodes"),
    h("div.toolbar", nodeFinder(nodes.labels, nodes.groups.length ? query.group : "")),
    !query.name && controlsNotice(drainLines(nodes.drains, time), deviceDrainLines(nodes.device_drains, time)),
    h(
      "div",
      { class: query.name ? "pair" : "" },
      card("Nodes", count, mapOf(data, 520), nodes.name.length > 0 && nodeList(data, query)),
      query.name && h("div.chosen", nodeCard(data, query.name)),
    ),
  ];
}

export function nodeFinder(labels, grouping) {
  const groupings = [["", "No grouping"], ...labels.map((name) => [name, `By ${name}`])];
  return [
    labels.length > 0 && choice("Group by label", grouping, groupings, (group) => adjust({ group })),
    searchField("Name, label=value or a state"),
  ];
}

export function noNodes(total) {
  if (!total) return empty("There are no nodes", "The resource manager had reported none at this moment.");
  return empty(
    "No node matches",
    "A word is looked for in names, labels and taints; label=value is exact. ",
    "The states are drained, maintenance and reserved.",
  );
}

function cellsIn(nodes) {
  if (!cellsOf.has(nodes)) cellsOf.set(nodes, shares(nodes));
  return cellsOf.get(nodes);
}

const linkToNode = (name) => (route.screen === "nodes" ? linkWith({ name, page: null }) : linkTo("nodes", { name }));

export function mapOf({ nodes, resource }, height) {
  if (!nodes.name.length) return noNodes(nodes.total);
  const cells = cellsIn(nodes);
  const totals = Object.entries(USES).map(([use, text]) => [
    use,
    text,
    cells.reduce((sum, cell) => sum + cell[use], 0),
  ]);
  const key = totals.filter(([use, , total]) => total || ALWAYS_IN_KEY.includes(use));
  const closed = Object.keys(STATES)
    .filter((state) => nodes[state].length)
    .map((state) =>
      h("a", { href: linkTo("nodes", { search: state }), "data-state": state }, STATES[state](nodes[state].length)),
    );
  const open = (name) => (location.hash = linkToNode(name));
  const { theme } = document.documentElement.dataset;
  return h(
    "div.map",
    h(
      "div.key",
      legend(
        key.map(([use, text, total]) => [use, text, amount(resource, total)]),
        label(resource),
      ),
      closed,
    ),
    h("node-map", {
      model: { cells, groups: nodes.groups, resource, height, theme, selected: route.query.name, open },
    }),
  );
}

// The map's nodes by name, since a cell may be too small to name or to tap.
function nodeList({ nodes, resource }, query) {
  const cells = cellsIn(nodes);
  const pages = Math.ceil(cells.length / NODES_PER_PAGE);
  const page = Math.min(Math.max(parseInt(query.list) || 1, 1), pages);
  const rows = cells.slice((page - 1) * NODES_PER_PAGE, page * NODES_PER_PAGE).map((cell) => {
    const link = h("a", { href: linkToNode(cell.name), "aria-current": cell.name === query.name }, cell.name);
    return h(
      "tr",
      { "data-key": cell.name },
      h(
        "th",
        { scope: "row" },
        named(link, " ", cell.room !== "free" && badge(cell.room), cell.isDue && [" ", badge("maintenance")]),
      ),
      h(
        "td.gauge",
        bar(
          cell.capacity,
          Object.keys(USES).map((use) => [use, cell[use]]),
        ),
      ),
      h(
        "td.num",
        `${amount(resource, cell.running + cell.placeholder + cell.foreign)} of ${amount(resource, cell.capacity)}`,
      ),
    );
  });
  return [
    table("nodes", ["Node", label(resource), "#In use"], rows),
    pager({ total: cells.length, page, pages, size: NODES_PER_PAGE }, "list"),
  ];
}

function nodeCard({ node, moment }, name) {
  const close = h("a", { href: linkWith({ name: null, page: null }) }, "Close");
  if (!node) return card(name, close, empty("No such node at this moment", "It had not joined yet, or it had left."));
  const labels = Object.entries(node.labels).map(([key, value]) => `${key}=${value}`);
  return card(
    name,
    [node.drained && badge("drained"), node.reserved && badge("reserved"), close],
    node.drain && h("p.lead.drain", drainLine(node.drain, moment.time)),
    node.drained_by_manager && h("p.lead.drain", "Its resource manager reports it as drained."),
    node.devices.rows
      .filter(({ drain }) => drain)
      .map(({ name, drain }) => h("p.lead.drain", "Device ", h("bdi", name), " is drained", signature(drain))),
    h(
      "div.gauges",
      Object.keys(node.capacity).map((kind) => gauge(node, kind)),
    ),
    resources(node.foreign) && h("p.lead.faint", `Other schedulers use ${resources(node.foreign)}.`),
    labels.length + node.taints.length > 0 &&
      h(
        "p.labels",
        labels.map((text) => badge(text, "label")),
        node.taints.map((text) => badge(`taint ${text}`, "pending")),
      ),
    deviceTable(node.devices),
    node.members.total ? memberTable(node.members.rows, moment, "job") : empty("Muster has placed nothing here"),
    pager(node.members),
  );
}

function gauge(node, kind) {
  const parts = ["running", "placeholder", "foreign"].map((use) => [use, amountOf(node[use], kind) ?? 0]);
  const taken = parts.reduce((sum, [, value]) => sum + value, 0);
  const capacity = node.capacity[kind];
  return [
    h("span", label(kind)),
    bar(capacity, [...parts, ["reserved", node.reserved ? capacity : 0]]),
    h("span.num", `${amount(kind, taken)} of ${amount(kind, capacity)}`),
  ];
}
