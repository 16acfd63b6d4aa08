// GPUs as devices: what is free by model, and who has each device of a node.

import { signatureText } from "./controls.js";
import { h } from "./dom.js";
import { label, number } from "./format.js";
import { badge, bar, card, dash, jobLink, named, table } from "./parts.js";

const USES = ["running", "placeholder", "foreign"];
const MOST_JOBS_NAMED = 4;
const gpus = (value) => number(value, 3);

export function gpuCard(models) {
  if (!models.length) return null;
  const rows = models.map((each) =>
    h(
      "tr",
      { "data-key": each.model ?? "" },
      h("th", { scope: "row" }, named(each.model ?? (models.length > 1 ? "Other GPUs" : "All GPUs"))),
      h("td.num", gpus(each.capacity)),
      h("td.num", gpus(each.free)),
      h("td.num", number(each.stranded, 2)),
      h("td.num", number(each.whole)),
      h("td.num", number(each.on_one_node)),
    ),
  );
  return card(
    "GPUs",
    h("span.faint", "Stranded is free, but of no use to the average ask. A gang's size is by whole GPUs alone."),
    table("gpus", ["Model", "#In all", "#Free", "#Stranded", "#Largest gang now", "#On one node"], rows),
  );
}

export function deviceTable({ total, rows }) {
  if (!total) return null;
  const lines = rows.map((device) => {
    const used = USES.reduce((sum, use) => sum + device[use], 0);
    const name = device.kind === "nvidia.com/gpu" ? `${label(device.kind)} ${device.name}` : device.name;
    const drained = device.drain && h("span", { title: `Drained${signatureText(device.drain)}` }, badge("drained"));
    return h(
      "tr",
      { "data-key": device.name },
      h("th", { scope: "row" }, named(name, " ", drained)),
      h("td.gauge", bar(1, [...USES.map((use) => [use, device[use]]), ["drained", device.drain ? 1 : 0]])),
      h("td.num", used ? gpus(used) : dash()),
      h("td", tenants(device)),
    );
  });
  const more = total > rows.length && h("p.lead.faint", `And ${number(total - rows.length)} more devices.`);
  return [table("devices", ["Device", "Booked", "#In use", "By"], lines), more];
}

function tenants({ jobs, foreign }) {
  const names = jobs.slice(0, MOST_JOBS_NAMED).map(({ name, run }) => jobLink(name, run));
  if (jobs.length > names.length) names.push(`${number(jobs.length - names.length)} more`);
  if (foreign) names.push("another scheduler");
  return names.length ? named(names.map((name, index) => [index > 0 && ", ", name])) : dash();
}
