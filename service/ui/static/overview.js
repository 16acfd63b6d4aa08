// The first screen: totals, the queue tree, the map, and the jobs at the head of their queues.

import { controlsNotice, deviceDrainLines, drainLines, heldCount, pauseLines } from "./controls.js";
import { h } from "./dom.js";
import { amount, amountOf, counted, label, number } from "./format.js";
import { gpuCard } from "./gpus.js";
import { waitingTable } from "./jobs.js";
import { mapOf } from "./nodes.js";
import { bar, card, empty } from "./parts.js";
import { queueTree, starvedNotice } from "./queues.js";
import { linkTo } from "./route.js";

const MOST_RESOURCE_TILES = 4;

export function overviewScreen(data) {
  const { jobs, nodes } = data;
  const { time } = data.moment;
  const kinds = data.resources.filter((kind) => !data.gpus.some(({ model }) => model === kind));
  const more = (screen, text) => h("a", { href: linkTo(screen) }, text);
  return [
    h("h1.unseen", "Overview"),
    h(
      "div.tiles",
      kinds.slice(0, MOST_RESOURCE_TILES).map((kind) => resourceTile(data, kind)),
      jobTile("Running", jobs.counts.running, "running"),
      jobTile("Waiting", jobs.counts.waiting, "waiting"),
    ),
    starvedNotice(data),
    controlsNotice(
      pauseLines(data.queues, time),
      heldCount(jobs.counts.held),
      drainLines(nodes.drains, time),
      deviceDrainLines(nodes.device_drains, time),
    ),
    h("div.pair", queueTree(data), card("Nodes", more("nodes", counted(nodes.total, "node")), mapOf(data, 250))),
    gpuCard(data.gpus),
    card("Waiting", jobs.counts.waiting > 0 && more("jobs", counted(jobs.counts.waiting, "job")), waitingList(data)),
  ];
}

function waitingList(data) {
  if (!data.jobs.counts.waiting) return empty("Nothing is waiting", "No job has a pending ask at this moment.");
  return data.jobs.rows ? waitingTable(data) : h("div.empty.working", "Working out reasons and start times…");
}

function resourceTile(data, kind) {
  const root = data.queues[0];
  const [capacity, used, placeholder, foreign] = [data.capacity, root?.used, root?.placeholder, data.foreign].map(
    (amounts) => amountOf(amounts ?? {}, kind) ?? 0,
  );
  const taken = used + foreign;
  return h(
    "div.tile",
    h("span", `${label(kind)} in use`, capacity > 0 && h("span", `${Math.round((100 * taken) / capacity)}%`)),
    h("p", h("strong", amount(kind, taken)), ` of ${amount(kind, capacity)}`),
    bar(capacity, [
      ["running", used - placeholder],
      ["placeholder", placeholder],
      ["foreign", foreign],
    ]),
    foreign > 0 && h("small", `${amount(kind, foreign)} by other schedulers`),
  );
}

function jobTile(title, count, show) {
  const href = linkTo("jobs", { show });
  return h(
    "a.tile.count",
    { href },
    h("span", title),
    h("p", h("strong", number(count)), count === 1 ? " job" : " jobs"),
  );
}
