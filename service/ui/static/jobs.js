// Lists of jobs.

import { h } from "./dom.js";
import { between, clock, counted, number, readable, resources } from "./format.js";
import { badge, dash, empty, jobLink, pager, queueLink, searchField, table } from "./parts.js";
import { linkWith } from "./route.js";

const LISTS = {
  waiting: ["Waiting", "Nothing is waiting"],
  running: ["Running", "Nothing is running"],
  ended: ["Ended", "No job has ended lately"],
  all: ["All", "There are no jobs"],
};

export function jobsScreen(data, query) {
  const { jobs } = data;
  const show = query.show ?? "waiting";
  const tabs = Object.entries(LISTS).map(([name, [title]]) =>
    h(
      "a",
      { href: linkWith({ show: name, page: null }), "aria-current": name === show },
      title,
      h("b", number(jobs.counts[name])),
    ),
  );
  const advice = query.search || query.queue ? "That is, among those that match." : "The slider shows other moments.";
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
    h(
      "section.card",
      { "aria-label": "Jobs" },
      jobs.total ? (show === "waiting" ? waitingTable : jobTable)(data) : empty(LISTS[show][1], advice),
      pager(jobs),
    ),
  ];
}

export function stateBadge(job) {
  const status = job.outcome?.status;
  if (status && !memberCounts(job)) return badge(status[0].toUpperCase() + status.slice(1));
  return badge(job.state);
}

export function estimate(job, now) {
  if (!job.estimated_start) return h("span.faint", job.reason?.never ? "never" : "unknown");
  if (Date.parse(job.estimated_start) <= Date.parse(now)) return "now";
  return [`in\u00a0${between(now, job.estimated_start)}`, h("small", clock(job.estimated_start, now))];
}

const nameCell = (job) =>
  h("th", { scope: "row" }, jobLink(job.name), h("small", [job.user, job.gang && "gang"].filter(Boolean).join(" · ")));

export const reasonBadge = (reason) => badge(reason.code, reason.never ? "never" : "reason");
const reasonLine = (reason) => h("div.reason", { title: reason.text }, reasonBadge(reason), " ", readable(reason.text));

export function waitingTable({ jobs, moment }) {
  const rows = jobs.rows.map((job) =>
    h(
      "tr",
      { "data-key": job.name },
      nameCell(job),
      h("td.path", queueLink(job.queue)),
      h("td.num", job.position ? number(job.position) : dash()),
      h("td.amounts", resources(job.needs)),
      h("td.num", between(job.waiting_since, moment.time)),
      h("td.wide", job.reason && reasonLine(job.reason)),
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
      { "data-key": job.name },
      nameCell(job),
      h("td.path", queueLink(job.queue)),
      h("td", stateBadge(job)),
      h("td.num", between(job.state_since, moment.time)),
      h("td.amounts", memberCounts(job) || dash()),
      h("td.amounts", resources(job.holds) || dash()),
      h("td.wide", job.reason ? reasonLine(job.reason) : job.outcome?.message),
      h("td.num", clock(job.submitted, moment.time)),
    ),
  );
  return table("jobs", ["Job", "Queue", "State", "#For", "Members", "Holds", "Reason", "#Submitted"], rows);
}
