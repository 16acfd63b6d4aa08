// Lists of jobs.

import { controlsNotice, holdLine, pauseLine } from "./controls.js";
import { h } from "./dom.js";
import { between, clock, counted, number, readable, resources, span } from "./format.js";
import { badge, dash, empty, jobLink, linked, named, pager, queueLink, searchField, table } from "./parts.js";
import { linkTo, linkWith } from "./route.js";

const LISTS = {
  waiting: ["Waiting", "Nothing is waiting"],
  running: ["Running", "Nothing is running"],
  held: ["Held", "No job is held"],
  ended: ["Ended", "No job has ended"],
  failed: ["Failed", "No job has failed"],
  all: ["All", "There are no jobs"],
};

const LIFTED = new Map([
  ["held", "not while held"],
  ["queue-paused", "not while paused"],
]);

export function jobsScreen(data, query) {
  const { jobs } = data;
  const show = query.show ?? "waiting";
  const lists = Object.entries(LISTS).filter(([name]) => name !== "held" || name === show || jobs.counts.held);
  const tabs = lists.map(([name, [title]]) =>
    h(
      "a",
      { href: linkWith({ show: name, page: null }), "aria-current": name === show },
      title,
      h("b", number(jobs.counts[name])),
    ),
  );
  const elsewhere = h(
    "a",
    { href: linkWith({ show: "all", page: null }) },
    `See all ${number(jobs.counts.all)} that match.`,
  );
  const isNarrowed = query.search || query.queue;
  const advice = !isNarrowed ? "The slider shows other moments." : jobs.counts.all ? elsewhere : "No job matches.";
  return [
    h("h1.unseen", "Jobs"),
    h(
      "div.toolbar",
      h("nav.segments", { "aria-label": "Which jobs" }, tabs),
      query.queue &&
        h(
          "a.button",
          { href: linkWith({ queue: null, page: null }), title: "Show every queue" },
          `In ${query.queue} ×`,
        ),
      searchField("Job, user, queue or pod"),
    ),
    controlsNotice(data.paused && pauseLine(data.paused, data.moment.time)),
    readingNote(data),
    h(
      "section.card",
      { "aria-label": "Jobs" },
      jobs.total ? (show === "waiting" ? waitingTable : jobTable)(data) : empty(LISTS[show][1], advice),
      pager(jobs),
    ),
    jobs.forgotten > 0 &&
      h(
        "p.faint",
        `${counted(jobs.forgotten, "older job")} are not listed. `,
        query.search && jobLink(query.search, null, "Look this name up in the log."),
      ),
  ];
}

// As `muster jobs` has it.
export function statusBadge({ status, exit_code: code }) {
  return badge(status === "failed" && code ? `failed (${code})` : status, status);
}

export const runTime = (job) => job.run_seconds !== null && span(Math.round(job.run_seconds) * 1000);

// Jobs that have left the scheduler are read from the log, a stretch at a time.
export function readingNote({ reading }, sought = "jobs that have left the scheduler") {
  if (!reading) return null;
  const text = `Reading the log for ${sought}: turn ${number(reading.seq)} of ${number(reading.of)}…`;
  return h("p.notice.working", { role: "status" }, text);
}

export function estimate(job, now) {
  if (!job.estimated_start)
    return h("span.faint", LIFTED.get(job.reason?.code) ?? (job.reason?.never ? "never" : "unknown"));
  if (Date.parse(job.estimated_start) <= Date.parse(now)) return "now";
  return [`in\u00a0${between(now, job.estimated_start)}`, h("small", clock(job.estimated_start, now))];
}

const rowKey = (job) => (job.gone ? `${job.name} ${job.run}` : job.name);

function nameCell(job) {
  const title = job.title ?? job.array?.name ?? job.name;
  const hasName = job.number && !title.startsWith("#");
  const about = [hasName && `#${job.number}`, job.user, job.array && "array", job.gang && "gang"];
  const link = jobLink(job.name, job.run, title);
  return h("th", { scope: "row" }, named(link, h("small", about.filter(Boolean).join(" · "))));
}

// Each count of failures leads to those elements.
function elementCounts({ name, array }) {
  return Object.entries(array.counts).map(([status, count], index) => {
    const text = `${number(count)}\u00a0${status}`;
    const isFailure = status === "failed" || status === "timed-out";
    return [index > 0 && ", ", isFailure ? h("a", { href: linkTo("job", { name, show: "failed" }) }, text) : text];
  });
}

export const isForGood = (reason) => reason.never && !LIFTED.has(reason.code);
export const reasonBadge = (reason) => badge(reason.code, isForGood(reason) ? "never" : "reason");
const reasonLine = (reason) =>
  h("div.reason", { title: reason.text }, reasonBadge(reason), " ", linked(reason.text, reason.links));

// A job that runs may be held too, and then has no reason to wait.
function reasonCell(job, now) {
  const { held, reason, message } = job;
  const counts = job.array && h("div", elementCounts(job));
  if (held) return h("td.wide", counts, badge("held"), " ", holdLine(held, now));
  return h("td.wide", counts, reason ? reasonLine(reason) : readable(message));
}

export function waitingTable({ jobs, moment }) {
  const rows = jobs.rows.map((job) =>
    h(
      "tr",
      { "data-key": job.name },
      nameCell(job),
      h("td", named(queueLink(job.queue))),
      h("td.num", job.position ? number(job.position) : dash()),
      h("td.amounts", resources(job.needs)),
      h("td.num", between(job.waiting_since, moment.time)),
      reasonCell(job, moment.time),
      h("td.num", estimate(job, moment.time)),
    ),
  );
  return table("jobs", ["Job", "Queue", "#Position", "Needs", "#Waited", "Reason", "#Estimated start"], rows);
}

export function memberCounts(job) {
  const { running, gathered, placeholders, pending } = job;
  const counts = [
    running && `${number(running)} running`,
    gathered && `${number(gathered)} gathered`,
    placeholders && counted(placeholders, "placeholder"),
    pending && `${number(pending)} pending`,
  ];
  return counts.filter(Boolean).join(", ");
}

function jobTable({ jobs, moment }) {
  const rows = jobs.rows.map((job) =>
    h(
      "tr",
      { "data-key": rowKey(job) },
      nameCell(job),
      h("td", job.queue ? named(queueLink(job.queue)) : dash()),
      h("td", statusBadge(job)),
      h("td.num", runTime(job) || dash()),
      h("td.amounts", (!job.array && memberCounts(job)) || dash()),
      h("td.amounts", resources(job.holds) || dash()),
      reasonCell(job, moment.time),
      h("td.num", clock(job.submitted, moment.time)),
    ),
  );
  return table("jobs", ["Job", "Queue", "Status", "#Run time", "Members", "Holds", "Reason", "#Submitted"], rows);
}
