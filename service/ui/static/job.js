// One job: why it waits, its saga, its members and its timeline.

import { h } from "./dom.js";
import { between, clock, counted, number, readable, resources, span } from "./format.js";
import { estimate, memberCounts, reasonBadge, stateBadge } from "./jobs.js";
import { badge, card, dash, empty, facts, jobLink, nodeLink, pager, queueLink, sentence, table } from "./parts.js";
import { linkTo, linkWith } from "./route.js";

const RELEASE_REASONS = new Map([
  ["TIMEOUT", "timed out"],
  ["PREEMPTED_BY_SCHEDULER", "preempted"],
  ["PLACEHOLDER_REPLACED", "being replaced"],
]);

export function jobScreen({ job, story, moment }, query) {
  if (!job && !story) {
    const search = h("a", { href: linkTo("jobs", { show: "all", search: query.name }) }, "Search the jobs");
    return [h("h1.unseen", "Job"), empty(query.name ? `The log has no job named ${query.name}` : "This link names no job", search)];
  }
  const left = job
    ? [whyCard(job, moment), sagaCard(job.saga, moment), membersCard(job, moment)]
    : absence(story, moment);
  return [
    h("div.title", h("h1", job?.name ?? query.name), job && stateBadge(job), job?.gang && badge("gang", "label")),
    job && summary(job, moment),
    h("div.pair", h("div.stack", left), story && storyCard(story, moment)),
  ];
}

function absence({ lines }, moment) {
  const isEarly = lines[0]?.seq > moment.seq;
  const title = isEarly ? "Not submitted yet at this moment" : "Not in the scheduler at this moment";
  return h("section.card", empty(title, "Choose a line of its timeline to go there."));
}

function summary(job, { time }) {
  return facts([
    ["Queue", queueLink(job.queue)],
    ["User", job.user],
    ["Submitted", clock(job.submitted, time)],
    ["Time limit", job.time_limit_seconds && span(job.time_limit_seconds * 1000)],
    ["Holds", resources(job.holds)],
    ["Needs", resources(job.needs)],
    ["Position", job.position && `${number(job.position)} in its queue`],
    ["Estimated start", job.pending && estimate(job, time)],
  ]);
}

function gangTimeout(state, deadline) {
  return state === "Accepted"
    ? `The gang times out at ${deadline} unless it has started by then.`
    : `Any placeholders left unused time out at ${deadline}.`;
}

function whyCard({ why }, { time }) {
  const { ahead, preemption, change } = why;
  const note = (title, ...body) => h("div.note", h("h3", title), h("div", body));
  return card(
    why.waiting ? "Why it waits" : "Status",
    null,
    h("p.lead", why.summary),
    why.waits.map((wait) =>
      note(
        wait.asks ? [counted(wait.asks, "ask"), h("small", resources(wait.need))] : "Reason",
        wait.reasons.map(reasonParagraph),
      ),
    ),
    ahead && note("Ahead of it", aheadOf(ahead)),
    preemption &&
      note("Preemption", h("p", `${preemption.helps ? "Will help" : "Does not help"}: ${readable(preemption.text)}.`)),
    why.promise && note("Promise", h("p", sentence(readable(why.promise.text)))),
    why.gang_deadline && note("Timeout", h("p", gangTimeout(why.state, clock(why.gang_deadline, time)))),
    change &&
      note(
        ["To start it now", h("small", change.tested ? "tried on a copy of the state" : "an estimate, not tried")],
        change.steps.map((step) => h("p.remedy", sentence(step.text))),
      ),
  );
}

function reasonParagraph(reason) {
  const lasting = reason.never && [badge("will not clear", "never"), " "];
  return h("p", { title: reason.text }, reasonBadge(reason), " ", lasting, sentence(readable(reason.text)));
}

function aheadOf({ applications, in_queue: inQueue, first }) {
  if (!applications) return h("p", "Nobody.");
  const names = first.map(({ application }, index) => [index > 0 && ", ", jobLink(application)]);
  const more = applications > first.length && ` and ${number(applications - first.length)} more`;
  return h("p", names, more, ` (${number(inQueue)} in the same queue).`);
}

function sagaCard({ total, rows }, { time }) {
  if (!total) return null;
  const lines = rows.map((release) =>
    h(
      "tr",
      { "data-key": release.key },
      h("th", { scope: "row" }, release.key),
      h("td", nodeLink(release.node)),
      h("td", RELEASE_REASONS.get(release.reason) ?? release.reason),
      h("td.num", clock(release.requested_at, time)),
      h("td.num", release.overdue && [badge("overdue"), " "], span(release.waited_seconds * 1000)),
    ),
  );
  return card(
    "Release saga",
    h("span.faint", `${counted(total, "acknowledgement")} awaited`),
    table("saga", ["Allocation", "Node", "Because it is", "#Requested", "#Waited"], lines),
    total > rows.length && h("p.lead.faint", `And ${number(total - rows.length)} more.`),
    rows.some((release) => release.overdue) &&
      h("p.lead", "An operator can stand in for the resource manager: see ", h("code", "muster release --help"), "."),
  );
}

function membersCard(job, moment) {
  const groups = job.task_groups.map((group) =>
    badge(`${group.name}: ${number(group.count)} × (${resources(group.resources)})`, "label"),
  );
  return card(
    "Members",
    h("span.faint", memberCounts(job)),
    groups.length > 0 && h("p.labels", groups),
    job.members.total ? memberTable(job.members.rows, moment, "node") : empty("No members at this moment"),
    pager(job.members),
  );
}

// `beside` is what to link each member to: its "node" or its "job".
export function memberTable(members, { time }, beside) {
  const rows = members.map((member) =>
    h(
      "tr",
      { "data-key": member.key },
      h("th", { scope: "row", title: member.key }, member.pod ?? member.key),
      h("td.path", beside === "job" ? jobLink(member.application) : member.node ? nodeLink(member.node) : dash()),
      h("td", badge(member.state)),
      h("td.amounts", resources(member.resources)),
      h("td.num", between(member.since, time)),
    ),
  );
  return table("members", ["Member", beside === "job" ? "Job" : "Node", "State", "Resources", "#For"], rows);
}

function storyCard({ lines, earlier, later, complete }, moment) {
  const turns = [...Map.groupBy(lines, (line) => line.seq)];
  const current = turns.findLast(([seq]) => seq <= moment.seq)?.[0];
  const items = turns.map(([seq, told]) =>
    h(
      "li",
      { "data-key": seq, class: seq > moment.seq ? "later" : "", "aria-current": seq === current && "step" },
      h("a", { href: linkWith({ at: seq }), title: `Go to turn ${number(seq)}` }, clock(told[0].time, moment.time)),
      h(
        "div",
        told.map((line) => h("p", { class: line.kind === "Waited" ? "waited" : "" }, readable(line.text))),
      ),
    ),
  );
  const cut = (count, side) =>
    count > 0 && h("p.lead.faint", `${counted(count, `${side} line`)}: move the slider to see them.`);
  return card(
    "Timeline",
    h("span.faint", "Its whole life; each time is a link"),
    !complete && h("p.lead.faint", "Its beginning is older than the log keeps."),
    cut(earlier, "earlier"),
    h("ol.story", items),
    cut(later, "later"),
  );
}
