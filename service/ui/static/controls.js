// Holds, pauses and drains in words: who, why, and since or until when. Names and reasons are users' text.

import { h } from "./dom.js";
import { counted, number, shortClock } from "./format.js";
import { nodeLink } from "./parts.js";
import { linkTo } from "./route.js";

const MOST_PAUSES = 5;

export const signature = ({ by, reason }) => [by && [" by ", h("bdi", by)], reason && [": ", h("q", reason)]];
export const signatureText = (terms) => h("span", signature(terms)).textContent;

export function controlsNotice(...lines) {
  const items = lines.flat().filter(Boolean);
  const list = items.map((line) => h("li", line));
  return items.length > 0 && h("ul.controls", { "aria-label": "Holds, pauses and drains" }, list);
}

export const holdLine = (held, now) => h("span", `Held since ${shortClock(held.since, now)}`, signature(held));

export function heldCount(count) {
  const link = h("a", { href: linkTo("jobs", { show: "held" }) }, counted(count, "job"));
  return count > 0 && h("span", link, count === 1 ? " is held" : " are held");
}

export function pauseLine(paused, now) {
  const link = h("a", { href: linkTo("jobs", { queue: paused.queue }) }, paused.queue);
  return h("span", link, ` is paused since ${shortClock(paused.since, now)}`, signature(paused));
}

export const pauseText = (paused, now) => pauseLine(paused, now).textContent;

export function pauseLines(queues, now) {
  const own = queues.filter(({ name, paused }) => paused?.queue === name);
  const lines = own.slice(0, MOST_PAUSES).map(({ paused }) => pauseLine(paused, now));
  return own.length > lines.length
    ? [...lines, `And ${counted(own.length - lines.length, "more paused queue")}`]
    : lines;
}

// With the nodes' names, if it has them.
export function drainLine(drain, now) {
  const { names = [], nodes = 0, start, end } = drain;
  const state = drain.in_force ? "drained" : "maintenance";
  const more = h("a", { href: linkTo("nodes", { search: state }) }, `${number(nodes - names.length)} more`);
  const links = names.map((name, index) => [index > 0 && ", ", nodeLink(name)]);
  const subject = nodes > 0 && [drain.in_force ? " " : " of ", links, nodes > names.length && [" and ", more]];
  const from = `${drain.in_force ? "since" : "from"} ${shortClock(start, now)}`;
  const period = ` ${from}${end ? ` until ${shortClock(end, now)}` : ""}`;
  return h("span", drain.in_force ? "Drained" : "Maintenance", subject, period, signature(drain));
}

export function drainLines({ total, rows }, now) {
  const lines = rows.map((drain) => drainLine(drain, now));
  return total > rows.length ? [...lines, `And ${counted(total - rows.length, "more drain")}`] : lines;
}

export function deviceDrainLines({ total, rows }, now) {
  const lines = rows.map(({ node, device, ...drain }) => {
    const since = ` since ${shortClock(drain.since, now)}`;
    return h("span", "Drained device ", h("bdi", device), " of ", nodeLink(node), since, signature(drain));
  });
  return total > rows.length ? [...lines, `And ${counted(total - rows.length, "more drained device")}`] : lines;
}
