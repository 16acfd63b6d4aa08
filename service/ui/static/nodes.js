// The map with its key, and one node's contents.

import { h } from "./dom.js";
import { amount, amountOf, counted, label, number } from "./format.js";
import { memberTable } from "./job.js";
import { shares } from "./nodemap.js";
import { badge, bar, card, choice, empty, legend, pager, searchField } from "./parts.js";
import { adjust, linkTo, linkWith, route } from "./route.js";

const USES = {
  used: "Used",
  placeholder: "Placeholder",
  foreign: "Other schedulers",
  reserved: "Reserved",
  drained: "Drained",
  free: "Free",
};
const ALWAYS_IN_KEY = ["used", "placeholder", "reserved", "free"];

export function nodesScreen(data, query) {
  const { nodes } = data;
  const groupings = [["", "No grouping"], ...nodes.labels.map((name) => [name, `By ${name}`])];
  const matching = nodes.name.length < nodes.total ? `${number(nodes.name.length)} of ` : "";
  return [
    h("h1.unseen", "Nodes"),
    h(
      "div.toolbar",
      nodes.labels.length > 0 &&
        choice("Group by label", nodes.groups.length ? query.group : "", groupings, (group) => adjust({ group })),
      searchField("Node name or label=value"),
    ),
    h(
      "div",
      { class: query.name ? "pair" : "" },
      card("Nodes", h("span.faint", matching + counted(nodes.total, "node")), mapOf(data, 520)),
      query.name && nodeCard(data, query.name),
    ),
  ];
}

export function mapOf({ nodes, resource }, height) {
  if (!nodes.total) return empty("There are no nodes", "The resource manager had reported none at this moment.");
  if (!nodes.name.length) return empty("No node matches", "The search looks in names and labels.");
  const cells = shares(nodes);
  const totals = Object.entries(USES).map(([use, text]) => [
    use,
    text,
    cells.reduce((sum, cell) => sum + cell[use], 0),
  ]);
  const key = totals.filter(([use, , total]) => total || ALWAYS_IN_KEY.includes(use));
  const open = (name) =>
    (location.hash = route.screen === "nodes" ? linkWith({ name, page: null }) : linkTo("nodes", { name }));
  return h(
    "div.map",
    legend(key.map(([use, text, total]) => [use, text, amount(resource, total)])),
    h("node-map", { model: { cells, groups: nodes.groups, resource, height, selected: route.query.name, open } }),
  );
}

function nodeCard({ node, moment }, name) {
  const close = h("a", { href: linkWith({ name: null, page: null }) }, "Close");
  if (!node) return card(name, close, empty("No such node at this moment", "It had not joined yet, or it had left."));
  const labels = Object.entries(node.labels).map(([key, value]) => `${key}=${value}`);
  return card(
    name,
    [node.drained && badge("drained"), node.reserved && badge("reserved"), close],
    h(
      "div.gauges",
      Object.keys(node.capacity).map((kind) => gauge(node, kind)),
    ),
    labels.length + node.taints.length > 0 &&
      h(
        "p.labels",
        labels.map((text) => badge(text, "label")),
        node.taints.map((text) => badge(`taint ${text}`, "pending")),
      ),
    node.members.total ? memberTable(node.members.rows, moment, "job") : empty("Muster has placed nothing here"),
    pager(node.members),
  );
}

function gauge(node, kind) {
  const parts = ["used", "placeholder", "foreign"].map((use) => [use, amountOf(node[use], kind) ?? 0]);
  const taken = parts.reduce((sum, [, value]) => sum + value, 0);
  const capacity = node.capacity[kind];
  return [
    h("span", label(kind)),
    bar(capacity, [...parts, ["reserved", node.reserved ? capacity : 0]]),
    h("span.num", `${amount(kind, taken)} of ${amount(kind, capacity)}`),
  ];
}
