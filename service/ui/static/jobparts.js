// What a job has beyond one application: its number, what it awaits, its attempts, and an array's elements.

import { h } from "./dom.js";
import { between, clock, number, readable, span } from "./format.js";
import { statusBadge } from "./jobs.js";
import { card, dash, empty, jobLink, named, pager, table } from "./parts.js";
import { linkWith } from "./route.js";

const CONDITIONS = {
  success: "succeeds",
  failure: "fails",
  any: "ends",
  start: "starts",
  corresponding: "succeeds",
  singleton: "ends",
};

const awaitedName = ({ job, name, on }) => (name && on !== "corresponding" ? name : `#${job}`);

// To go among a job's facts.
export function jobFacts(job, time) {
  if (!job) return [];
  const isElement = job.index !== null;
  const awaited = job.after.map((each, index) => [
    index > 0 && (job.either ? " or " : ", "),
    each.job ? jobLink(`#${each.job}`, null, awaitedName(each)) : "any earlier job of its name",
    ` ${CONDITIONS[each.on]}`,
    each.on === "corresponding" && job.index === null && ", element by element",
    each.delay_seconds > 0 && `, plus ${span(each.delay_seconds * 1000)}`,
  ]);
  const more = job.dependencies - job.after.length;
  return [
    ["Number", job.own_number ? `${job.word} (${job.own_number})` : job.word],
    ["Name", job.title && job.name],
    ["Array", isElement && jobLink(`#${job.number}`, null, job.name ?? `#${job.number}`)],
    ["Elements", !isElement && job.size && number(job.size)],
    ["At once", !isElement && job.throttle && number(job.throttle)],
    ["Starts after", awaited.length > 0 && [awaited, more > 0 && ` and ${number(more)} more`]],
    ["Not before", job.begin && clock(job.begin, time)],
    ["Retries", job.retries && number(job.retries)],
  ];
}

export function attemptsCard(job, { time }) {
  if (!job?.attempts.length) return null;
  const rows = job.attempts.map((each) =>
    h(
      "tr",
      { "data-key": each.attempt },
      h("th", { scope: "row" }, `Attempt\u00a0${number(each.attempt)}`),
      h("td", statusBadge(each)),
      h("td.num", clock(each.started_at, time)),
      h("td.num", between(each.started_at, each.ended_at ?? time)),
      h("td.wide", readable(each.message)),
    ),
  );
  return card("Attempts", null, table("attempts", ["Attempt", "Status", "#Started", "#Run time", "Reason"], rows));
}

export function elementsCard({ elements, counts, size }, { show = "all" }, { time }) {
  if (!elements) return null;
  const failed = (counts.failed ?? 0) + (counts["timed-out"] ?? 0);
  const tabs = [
    ["all", "All", size],
    ["waiting", "Waiting", counts.queued],
    ["running", "Running", counts.running],
    ["failed", "Failed", failed],
  ].map(([name, title, count = 0]) =>
    h("a", { href: linkWith({ show: name, page: null }), "aria-current": name === show }, title, h("b", number(count))),
  );
  const rows = elements.rows.map((each) =>
    h(
      "tr",
      { "data-key": each.word },
      h("th", { scope: "row" }, named(jobLink(`#${each.word}`, null, each.word))),
      h("td", statusBadge(each)),
      h("td.num", each.attempt ? number(each.attempt) : dash()),
      h("td.num", each.ended_at ? clock(each.ended_at, time) : dash()),
      h("td.wide", readable(each.message)),
    ),
  );
  return card(
    "Elements",
    h("nav.segments", { "aria-label": "Which elements" }, tabs),
    rows.length ? table("elements", ["Element", "Status", "#Attempt", "#Ended", "Reason"], rows) : empty("None"),
    pager(elements),
  );
}
