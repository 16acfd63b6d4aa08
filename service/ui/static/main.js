// Puts the page together: the header, the time bar, and the screen or what stands in for it.

import { setting, takeTokenFromAddress, token } from "./api.js";
import { h, render } from "./dom.js";
import { feed, follow, isSignedOut, retryNow } from "./feed.js";
import { label } from "./format.js";
import { jobScreen } from "./job.js";
import { jobsScreen } from "./jobs.js";
import { listenForKeys, placeFocus, showHelp } from "./keys.js";
import { nodesScreen } from "./nodes.js";
import { overviewScreen } from "./overview.js";
import { choice, empty, sentence } from "./parts.js";
import { adjust, linkTo, linkWith, readAddress, route } from "./route.js";
import { pinMoment, timebar } from "./timebar.js";

const SCREENS = { overview: overviewScreen, jobs: jobsScreen, job: jobScreen, nodes: nodesScreen };
const TABS = { overview: "Overview", jobs: "Jobs", nodes: "Nodes" };
const MOST_RESOURCE_BUTTONS = 4;

const byId = (id) => document.getElementById(id);
const theme = setting("muster-theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (theme.get() ? theme.get() === "dark" : systemIsDark.matches);
let drawn = { place: null, shown: undefined };

function draw() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  document.title = `${route.query.name ?? TABS[route.screen] ?? "Job"} · Muster`;
  document.body.classList.toggle("past", Boolean(route.query.at));
  document.body.classList.toggle("stale", Boolean(feed.failure && feed.shown));
  byId("screen").ariaBusy = String(feed.busy || !(feed.shown || feed.failure));
  byId("timebar").hidden = !feed.timeline;
  render(byId("header"), header());
  render(byId("timebar"), feed.timeline && timebar());
  render(byId("trouble"), trouble());
  if (feed.shown !== drawn.shown || !feed.shown) drawScreen();
  if (feed.timeline) pinMoment();
}

function drawScreen() {
  const { shown } = feed;
  const place = shown && `${shown.screen} ${shown.screen === "job" ? shown.query.name : ""}`;
  render(byId("screen"), h("div", { "data-key": place }, content()));
  if (place && drawn.place && place !== drawn.place) {
    scrollTo(0, 0);
    placeFocus();
  }
  drawn = { place, shown };
}

function redraw() {
  drawn.shown = undefined;
  draw();
}

function content() {
  const { shown, failure } = feed;
  if (isSignedOut()) return signInForm(failure.tokenRefused);
  if (!shown && failure)
    return empty(
      failure.status === 400 ? "Nothing to show yet" : "Not connected",
      sentence(failure.message),
      " This page keeps trying.",
    );
  if (!shown) return h("div.empty.loading", { role: "status" }, h("strong", "Reading the log…"));
  if (shown.refusal) {
    return empty(
      "That cannot be shown",
      sentence(shown.refusal),
      " ",
      h("a", { href: route.query.at ? linkWith({ at: null }) : linkTo("overview") }, "Go to the present"),
    );
  }
  return [
    shown.data.shadow && h("p.notice", "Shadow mode: Muster watches another scheduler and places nothing."),
    shown.data.reconciling && h("p.notice", "Reconciling: nothing is decided until the resource manager has reported."),
    screenOrApology(shown),
  ];
}

// One screen that cannot be drawn must not stop the page from following the log, or from leaving that screen.
function screenOrApology({ screen, data, query }) {
  try {
    return SCREENS[screen](data, query);
  } catch (error) {
    reportError(error);
    return empty("This screen could not be drawn", "That is a bug in Muster. The browser's console has the details.");
  }
}

function trouble() {
  const { shown, failure } = feed;
  if (!shown || !failure) return null;
  const text = `${failure.status ? "" : "Disconnected. "}${sentence(failure.message)} What you see may be out of date. Trying again…`;
  return h("p", text, h("button", { onclick: retryNow }, "Try now"));
}

function header() {
  const data = feed.shown?.data;
  const current = route.screen === "job" ? "jobs" : route.screen;
  const tabs = Object.entries(TABS).map(([screen, text]) =>
    h("a", { href: linkTo(screen), "aria-current": screen === current && "page" }, text),
  );
  const toggleTheme = () => {
    theme.set(isDark() === systemIsDark.matches ? (isDark() ? "light" : "dark") : null);
    redraw();
  };
  return [
    h("span.brand", h("img", { src: "ui/icon.svg", alt: "" }), "Muster"),
    !isSignedOut() && h("nav.tabs", { "aria-label": "Screens" }, tabs),
    h(
      "div.tools",
      data?.partitions.length > 1 &&
        choice(
          "Partition",
          data.partition,
          data.partitions.map((name) => [name, name]),
          (partition) => adjust({ partition }),
        ),
      data && ["overview", "nodes"].includes(route.screen) && resourcePicker(data),
      h("button.icon.theme", {
        "data-key": "theme",
        title: "Dark theme",
        "aria-label": "Dark theme",
        "aria-pressed": isDark(),
        onclick: toggleTheme,
      }),
      h(
        "button.icon",
        { "data-key": "help", title: "Keyboard shortcuts", "aria-label": "Keyboard shortcuts", onclick: showHelp },
        "?",
      ),
      token.get() && feed.timeline && h("button.plain", { onclick: () => signIn(null) }, "Sign out"),
    ),
  ];
}

function resourcePicker({ resources, resource }) {
  const pick = (kind) => adjust({ resource: kind });
  if (resources.length > MOST_RESOURCE_BUTTONS)
    return choice(
      "Resource",
      resource,
      resources.map((kind) => [kind, label(kind)]),
      pick,
    );
  const buttons = resources.map((kind) =>
    h("button", { title: kind, "aria-pressed": kind === resource, onclick: () => pick(kind) }, label(kind)),
  );
  return h("div.segments", { role: "group", "aria-label": "Resource" }, buttons);
}

function signIn(text) {
  token.set(text);
  retryNow();
}

function signInForm(refused) {
  const onsubmit = (event) => {
    event.preventDefault();
    const text = byId("token").value.trim();
    signIn(decodeLink(text) ?? text);
  };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p",
      "Open the link that ",
      h("code", "muster ui"),
      " or ",
      h("code", "muster serve"),
      " printed. Or paste the read-only token, which a service keeps in ",
      h("code", "read-token"),
      " in its data folder.",
    ),
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", type: "password", autocomplete: "off", required: true, autofocus: true }),
    refused &&
      h(
        "p.refused",
        { role: "alert" },
        "That token was refused. ",
        h("code", "muster ui"),
        " makes a new one each time it starts.",
      ),
    h("button.primary", "Sign in"),
  );
}

// People paste the whole link too.
const decodeLink = (text) => new URLSearchParams(text.split("#")[1]).get("token");

function onAddress() {
  takeTokenFromAddress();
  readAddress();
}

addEventListener("hashchange", onAddress);
systemIsDark.addEventListener("change", redraw);
byId("skip").onclick = () => byId("screen").focus();
listenForKeys();
onAddress();
draw();
follow(draw);
