// The address is the page's whole state: #/jobs?queue=root.ml&at=1200.

const SCREENS = ["overview", "jobs", "job", "nodes"];
const KEPT_ACROSS_SCREENS = ["at", "partition", "resource"];
const WRITE_DELAY_MS = 300; // Browsers limit how often a page may rewrite its address.

export const route = { screen: "overview", query: {} };
export const changes = new EventTarget();
let lateWrite = null;

export function readAddress() {
  clearTimeout(lateWrite);
  lateWrite = null;
  const [, screen, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  route.screen = SCREENS.includes(screen) ? screen : "overview";
  route.query = Object.fromEntries(given(Object.fromEntries(new URLSearchParams(query))));
  changes.dispatchEvent(new Event("change"));
}

const given = (query) => Object.entries(query).filter(([, value]) => value != null && value !== "");

function address(screen, query) {
  const text = new URLSearchParams(given(query)).toString().replaceAll("%3A", ":");
  return `#/${screen}${text && "?"}${text}`;
}

// Another screen at the same moment.
export function linkTo(screen, query = {}) {
  const kept = Object.fromEntries(KEPT_ACROSS_SCREENS.map((name) => [name, route.query[name]]));
  return address(screen, { ...kept, ...query });
}

// This screen with some parameters changed.
export const linkWith = (query) => address(route.screen, { ...route.query, ...query });

// Like following `linkWith`, but it adds nothing to the browser's history.
export function adjust(query) {
  route.query = Object.fromEntries(given({ ...route.query, ...query }).map(([name, value]) => [name, String(value)]));
  if (lateWrite === null) writeAddress();
  changes.dispatchEvent(new Event("change"));
}

function writeAddress() {
  const written = linkWith({});
  history.replaceState(null, "", written);
  lateWrite = setTimeout(() => {
    lateWrite = null;
    if (linkWith({}) !== written) writeAddress();
  }, WRITE_DELAY_MS);
}
