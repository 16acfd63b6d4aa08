// The slider, over a chart of how busy the scheduler was, and the controls that step and zoom.

import { h } from "./dom.js";
import { feed, setPeriod } from "./feed.js";
import { between, clock, counted, dateTime, number, rfc3339, span } from "./format.js";
import { adjust, route } from "./route.js";

const POSITIONS = 10_000;
const KEY_MOVES = { ArrowLeft: -100, ArrowDown: -100, ArrowRight: 100, ArrowUp: 100, PageDown: -1000, PageUp: 1000 };
const ZOOM = 4;
const SHORTEST_PERIOD_MS = 1000;

let dragged = null; // The period under the pointer, held still while the log grows.
let typing = false;

const isTurn = (at) => /^\d+$/.test(at ?? "");
const period = () => dragged ?? { from: Date.parse(feed.timeline.from), to: Date.parse(feed.timeline.to) };
const shownMoment = () => feed.shown?.data?.moment ?? feed.timeline.last;
const wantedTurn = () => (isTurn(route.query.at) ? Number(route.query.at) : shownMoment().seq);

// The slider runs ahead of the answers.
function wantedTime() {
  const { at } = route.query;
  if (!at) return feed.timeline.last.time;
  return /^\d{4}-\d\d-\d\dT[\d:.]{8,}Z$/.test(at) && Date.parse(at) ? at : shownMoment().time;
}

export function step(turns) {
  const { first, last } = feed.timeline;
  adjust({ at: Math.min(Math.max(wantedTurn() + turns, first.seq), last.seq) });
}

export function goLive() {
  if (feed.period.to) setPeriod({});
  adjust({ at: null });
}

export function zoom(inwards) {
  const { from, to } = period();
  centre(Math.round(Math.max(inwards ? (to - from) / ZOOM : (to - from) * ZOOM, SHORTEST_PERIOD_MS)));
}

// Put a period of this length, around the moment, under the slider.
function centre(length) {
  const [first, last] = [feed.timeline.first, feed.timeline.last].map(({ time }) => Date.parse(time));
  const start = Math.max(first, Math.round(Date.parse(wantedTime()) - length / 2));
  if (length >= last - first) setPeriod({});
  else if (start + length >= last) setPeriod({ from: `-${length}ms` });
  else setPeriod({ from: rfc3339(start), to: rfc3339(start + length) });
}

function position() {
  const { from, to } = period();
  const { first, last } = feed.timeline;
  // A log whose turns all share one instant slides by turn.
  const share =
    to > from ? (Date.parse(wantedTime()) - from) / (to - from) : (wantedTurn() - first.seq) / (last.seq - first.seq);
  return route.query.at && share < 1 ? Math.round(Math.max(0, share) * POSITIONS) : POSITIONS;
}

function slideTo(target) {
  const share = Math.min(Math.max(target / POSITIONS, 0), 1);
  const { from, to } = period();
  const { first, last } = feed.timeline;
  if (share === 1 && !feed.period.to) return adjust({ at: null });
  if (to === from) return adjust({ at: first.seq + Math.round(share * (last.seq - first.seq)) });
  const grain = to - from > 600_000 ? 1000 : 1;
  const time = Math.round((from + share * (to - from)) / grain) * grain;
  adjust({ at: rfc3339(Math.min(Math.max(time, from), to)) });
}

function slider() {
  const { turns, from, to, last } = feed.timeline;
  const most = Math.max(...turns, 1);
  const at = position();
  const bars = turns.map((count, index) =>
    h("i", {
      class: index / turns.length > at / POSITIONS ? "later" : "",
      style: { height: `${Math.sqrt(count / most) * 100}%` },
    }),
  );
  return h(
    "div.slider",
    h("div.activity", { "aria-hidden": true }, bars),
    h("input", {
      id: "slider",
      type: "range",
      min: 0,
      max: POSITIONS,
      value: String(at),
      "aria-label": "Moment",
      "aria-valuetext": route.query.at ? `${dateTime(wantedTime())} UTC` : "Now",
      oninput: (event) => slideTo(Number(event.target.value)),
      onpointerdown: () => (dragged = period()),
      onkeydown(event) {
        if (!(event.key in KEY_MOVES) || event.altKey || event.metaKey) return;
        event.preventDefault();
        if (event.shiftKey) step(Math.sign(KEY_MOVES[event.key]));
        else slideTo(position() + KEY_MOVES[event.key]);
      },
    }),
    h(
      "div.scale",
      h("span", clock(from, last.time)),
      turnCaption(),
      h("span", `${clock(to, last.time)} (${span(Date.parse(to) - Date.parse(from))})`),
    ),
  );
}

for (const ending of ["pointerup", "pointercancel"]) addEventListener(ending, () => (dragged = null));

function turnCaption() {
  const data = feed.shown?.data;
  if (!data) return h("span.turn");
  const events = Object.entries(data.turn.events).map(([type, count]) =>
    count > 1 ? `${number(count)} ${type}` : type,
  );
  const text = `${data.turn.cause} → ${events.join(", ") || "no events"}`;
  return h("span.turn", { title: text }, h("b", { id: "turn" }, `Turn ${number(data.moment.seq)}`), " ", text);
}

function momentField() {
  const { last, live } = feed.timeline;
  const shown = dateTime(wantedTime());
  const distance = route.query.at
    ? `${between(wantedTime(), last.time)} ${live ? "ago" : "before the end"}`
    : live
      ? "now"
      : "end of the log";
  return h(
    "div.moment",
    h("input", {
      id: "moment",
      value: typing ? document.getElementById("moment").value : shown,
      "aria-label": "Go to a time, a turn, or a span ago such as -10m",
      title: "Type a time, a turn, or a span ago such as -10m",
      autocomplete: "off",
      spellcheck: "false",
      onfocus: (event) => ((typing = true), event.target.select()),
      onblur: (event) => ((typing = false), (event.target.value = dateTime(wantedTime()))),
      onkeydown(event) {
        if (event.key !== "Enter") return;
        const at = event.target.value.trim();
        document.getElementById("slider").focus();
        adjust({ at: at.toLowerCase() === "now" ? null : at });
      },
    }),
    h("small", `UTC · ${distance}`),
  );
}

// A link must mean the same moment tomorrow, so what was typed gives way to the time that it stood for.
export function pinMoment() {
  const { at } = route.query;
  const { data, query } = feed.shown ?? {};
  if (!at || !data || query.at !== at || feed.busy) return;
  if (!isTurn(at) && at !== data.moment.time) return adjust({ at: data.moment.time });
  const { from, to } = period();
  const time = Date.parse(data.moment.time);
  const isZoomed = feed.period.from && feed.timeline.period === feed.period;
  if (isZoomed && !dragged && (time < from || (feed.period.to && time > to))) centre(to - from);
}

export function timebar() {
  const { first, last, live } = feed.timeline;
  const button = (name, title, onclick, spent) =>
    h("button.icon", {
      class: name,
      title,
      "aria-label": title,
      "aria-disabled": Boolean(spent),
      onclick: () => spent || onclick(),
    });
  const following = !route.query.at;
  return [
    momentField(),
    h(
      "div.buttons",
      button("back", "Previous turn", () => step(-1), wantedTurn() <= first.seq),
      button("forward", "Next turn", () => step(1), wantedTurn() >= last.seq),
    ),
    slider(),
    h(
      "div.buttons",
      button("minus", "Zoom out", () => zoom(false), !feed.period.from),
      button("plus", "Zoom in", () => zoom(true)),
    ),
    h(
      "button.live",
      {
        class: live && !feed.failure ? "on" : "",
        "aria-pressed": following,
        title: counted(last.seq, "turn"),
        onclick: following ? () => step(0) : goLive,
      },
      live ? "Live" : "Latest",
    ),
  ];
}
