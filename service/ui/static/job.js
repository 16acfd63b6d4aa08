// One job: why it waits, its saga, its members and its timeline.

import { controlsNotice, holdLine, pauseLine } from "./controls.js";
import { h } from "./dom.js";
import { between, clock, counted, number, readable, resources, span } from "./format.js";
import { attemptsCard, elementsCard, jobFacts } from "./jobparts.js";
import { estimate, isForGood, memberCounts, readingNote, reasonBadge, runTime, statusBadge } from "./jobs.js";
import { badge, card, dash, empty, facts, jobLink, linked, named, nodeLink } from "./parts.js";
import { pager, queueLink, sentence, table } from "./parts.js";
import { linkTo } from "./route.js";
import { namesakesCard, storyCard } from "./story.js";

const RELEASE_REASONS = new Map([
  ["TIMEOUT", "timed out"],
  ["PREEMPTED_BY_SCHEDULER", "preempted"],
  ["PLACEHOLDER_REPLACED", "being replaced"],
]);
const FATES = new Map([
  ["cancelled", "It was cancelled"],
  ["timed-out", "It reached its time limit"],
  ["rejected", "It was rejected"],
  ["removed", "Its resource manager removed it"],
  ["stopping", "It has been told to stop, and holds its room until it has"],
]);

export function jobScreen(data, query) {
  const { job, gone, parts, story, moment } = data;
  if (!job && !story) {
    const search = h("a", { href: linkTo("jobs", { show: "all", search: query.name }) }, "Search the jobs");
    const title = query.name ? `The log has no job named ${query.name}` : "This link names no job";
    return [h("h1.unseen", "Job"), empty(title, search)];
  }
  const timeline = story && storyCard(story, moment);
  if (parts?.why && (!gone || parts.status === "queued")) return withNoApplication(parts, query, moment, timeline);
  const row = job ?? gone;
  const left = job
    ? [whyCard(job, moment), holdersCard(job.holders), sagaCard(job.saga, moment), membersCard(job, moment)]
    : gone
      ? [card("Status", null, h("p.lead", fate(gone)))]
      : absence(story, moment);
  return [
    h(
      "div.title",
      h("h1", parts?.title ?? row?.name ?? story.name),
      row && statusBadge(row),
      row?.held && badge("held"),
      row?.gang && badge("gang", "label"),
    ),
    row && summary(row, parts, moment),
    controlsNotice(job?.held && holdLine(job.held, moment.time), job?.paused && pauseLine(job.paused, moment.time)),
    readingNote(data),
    h(
      "div.pair",
      h(
        "div.stack",
        left,
        attemptsCard(parts, moment),
        !parts && endedCard(data.ended, moment),
        namesakesCard(data.namesakes, moment),
      ),
      timeline,
    ),
  ];
}

// A whole array, or an element that is not the next of its array to start.
function withNoApplication(parts, query, moment, timeline) {
  const { why, links, name, index, word } = parts;
  const cards = [whyCard({ why, links }, moment), elementsCard(parts, query, moment), attemptsCard(parts, moment)];
  return [
    h(
      "div.title",
      h("h1", (index === null && (parts.title ?? name)) || `#${word}`),
      statusBadge(parts),
      parts.elements && badge("array", "label"),
    ),
    facts([
      ["Queue", why.queue && queueLink(why.queue)],
      ["User", parts.user],
      ...jobFacts(parts, moment.time),
      ["Submitted", clock(parts.submitted, moment.time)],
      [parts.elements ? "Next start" : "Estimated start", why.estimated_start && estimate(why, moment.time)],
    ]),
    h("div.pair", h("div.stack", cards), timeline),
  ];
}

function absence({ lines }, moment) {
  const isEarly = lines[0]?.seq > moment.seq;
  const title = isEarly ? "Not submitted yet at this moment" : "Not in the scheduler at this moment";
  return h("section.card", empty(title, "Choose a line of its timeline to go there."));
}

function fate({ status, message }) {
  return sentence(`${FATES.get(status) ?? `It ${status}`}${message && `: ${readable(message)}`}`);
}

function summary(job, parts, { time }) {
  return facts([
    ["Queue", job.queue && queueLink(job.queue)],
    ["User", job.user],
    ...jobFacts(parts, time),
    ["Priority", job.priority && number(job.priority)],
    ["Submitted", clock(job.submitted, time)],
    ["Started", job.started_at && clock(job.started_at, time)],
    ["Ended", job.ended_at && clock(job.ended_at, time)],
    ["Run time", runTime(job)],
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

function whyCard(job, { time }) {
  const { why, links } = job;
  const { ahead, preemption, change } = why;
  const note = (title, ...body) => h("div.note", h("h3", title), h("div", body));
  const paragraph = (text) => h("p", linked(sentence(text), links));
  return card(
    why.waiting ? "Why it waits" : "Status",
    job.name && !job.ended_at && h("a", { href: linkTo("plan", { name: job.name, run: job.run }) }, "See it in the plan"),
    h("p.lead", job.ended_at || job.status === "stopping" ? fate(job) : why.summary),
    why.waits.map((wait) =>
      note(
        wait.asks ? [counted(wait.asks, "ask"), h("small", resources(wait.need))] : "Reason",
        wait.reasons.map((reason) => reasonParagraph(reason, links)),
      ),
    ),
    ahead && note("Ahead of it", aheadOf(ahead)),
    why.fair_share &&
      note("Fair share", paragraph(why.fair_share.text), h("p", h("a", { href: linkTo("share") }, "See the shares"))),
    why.by_size && note("Order by size", paragraph(why.by_size.text)),
    preemption &&
      note("Preemption", paragraph(`${preemption.helps ? "Will help" : "Does not help"}: ${preemption.text}`)),
    why.promise && note("Promise", paragraph(why.promise.text)),
    why.gang_deadline && note("Timeout", h("p", gangTimeout(why.state, clock(why.gang_deadline, time)))),
    change &&
      note(
        ["To start it now", h("small", change.tested ? "tried on a copy of the state" : "an estimate, not tried")],
        change.steps.map((step) => h("p.remedy", withCode(sentence(step.text)))),
      ),
  );
}

const withCode = (text) => text.split(/`(muster [^`]*)`/).map((piece, index) => (index % 2 ? h("code", piece) : piece));

function holdersCard({ total, rows }) {
  if (!rows.length) return null;
  const lines = rows.map((holder) =>
    h(
      "tr",
      { "data-key": holder.name },
      h("th", { scope: "row" }, named(jobLink(holder.name, holder.run))),
      h("td", named(holder.user)),
      h("td", named(queueLink(holder.queue))),
      h("td.amounts", holder.promised ? "a promised start" : resources(holder.holds) || dash()),
    ),
  );
  return card(
    "Who holds its room",
    total > rows.length && h("span.faint", `The largest ${number(rows.length)} of ${number(total)}`),
    table("holders", ["Job", "User", "Queue", "Holds"], lines),
  );
}

function reasonParagraph(reason, links) {
  const lasting = isForGood(reason) && [badge("will not clear", "never"), " "];
  return h("p", { title: reason.text }, reasonBadge(reason), " ", lasting, linked(sentence(reason.text), links));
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
      h("th", { scope: "row" }, named(release.name)),
      h("td", named(nodeLink(release.node))),
      h("td", RELEASE_REASONS.get(release.reason) ?? release.reason),
      h("td.num", clock(release.requested_at, time)),
      h("td.num", span(release.waited_seconds * 1000)),
      h("td.num", release.overdue ? badge(span(release.overdue_seconds * 1000), "overdue") : dash()),
    ),
  );
  return card(
    "Release saga",
    h("span.faint", `${counted(total, "acknowledgement")} awaited`),
    table("saga", ["Allocation", "Node", "Because it is", "#Requested", "#Waited", "#Overdue by"], lines),
    total > rows.length && h("p.lead.faint", `And ${number(total - rows.length)} more.`),
    rows.some((release) => release.overdue) &&
      h("p.lead", "An operator can stand in for the resource manager: see ", h("code", "muster release --help"), "."),
  );
}

function membersCard(job, moment) {
  if (job.ended_at && !job.members.total) return null;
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

function endedCard({ total, rows }, { time }) {
  if (!total) return null;
  const lines = rows.map((ask) =>
    h(
      "tr",
      h("th", { scope: "row", title: ask.key }, named(ask.name)),
      h("td", ask.node ? named(nodeLink(ask.node)) : dash()),
      h("td", badge(ask.fate)),
      h("td.amounts", resources(ask.resources) || dash()),
      h("td.num", clock(ask.ended_at, time)),
    ),
  );
  return card(
    "Ended members",
    h("span.faint", total > rows.length ? `The last ${number(rows.length)} of ${number(total)}` : number(total)),
    table("ended", ["Member", "Node", "How", "Resources", "#Ended"], lines),
  );
}

const onDevices = (names) => `on device${names.length > 1 ? "s" : ""} ${names.join(", ")}`;

// `beside` is what to link each member to: its "node" or its "job".
export function memberTable(members, { time }, beside) {
  const rows = members.map((member) =>
    h(
      "tr",
      { "data-key": member.key },
      h("th", { scope: "row", title: member.key }, named(member.pod ?? member.key)),
      h(
        "td",
        named(
          beside === "job" ? jobLink(member.application, member.run) : member.node ? nodeLink(member.node) : dash(),
        ),
      ),
      h("td", badge(member.state)),
      h("td.amounts", resources(member.resources), member.devices.length > 0 && h("small", onDevices(member.devices))),
      h("td.num", between(member.since, time)),
    ),
  );
  return table("members", ["Member", beside === "job" ? "Job" : "Node", "State", "Resources", "#For"], rows);
}
