// Numbers and times for the eye. Times are UTC, as in the reasons and on the command line.

const LABELS = new Map([
  ["vcore", "CPU"],
  ["memory", "Memory"],
  ["nvidia.com/gpu", "GPU"],
]);
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const SPAN_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

export const number = (value, digits = 0) => value.toLocaleString("en-US", { maximumFractionDigits: digits });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const label = (kind) => LABELS.get(kind) ?? kind;
export const isBytes = (kind) => /(memory|storage)$|^hugepages-/.test(kind);

// Undefined where the type is not named. Types are users' text, so one may be called "constructor".
export const amountOf = (resources, kind) => (Object.hasOwn(resources, kind) ? resources[kind] : undefined);

export function amount(kind, value) {
  if (kind === "vcore") return number(value / 1000, value < 1000 ? 3 : 1);
  if (!isBytes(kind) || !value) return number(value, 3); // GPUs come in parts.
  const power = Math.min(Math.floor(Math.log2(value) / 10), BYTE_UNITS.length - 1);
  return `${number(value / 1024 ** power, 1)}\u00a0${BYTE_UNITS[power]}`;
}

export function withUnit(kind, value) {
  return kind === "memory" ? amount(kind, value) : `${amount(kind, value)}\u00a0${label(kind)}`;
}

export function resources(amounts) {
  const rank = (kind) => ["memory", "vcore", "nvidia.com/gpu"].indexOf(kind);
  const kinds = Object.keys(amounts).sort((a, b) => rank(b) - rank(a));
  return kinds.map((kind) => withUnit(kind, amounts[kind])).join(" · ");
}

const QUANTITY = String.raw`(?:vcore|memory|nvidia\.com/gpu)=\d+(?:\.\d+)?(?:[KMGTPE]i|m)?`;
const QUANTITIES = new RegExp(String.raw`(?<=^|[ (])${QUANTITY}(?:,${QUANTITY})*(?=$|[ );:]|[.,](?: |$))`, "g");

// The scheduler's sentences give amounts as in the configuration. This writes the common ones as the tables do.
export function readable(text) {
  return text.replace(QUANTITIES, (list) => {
    const pairs = [...list.matchAll(/([^,=]+)=([\d.]+)(\w?)/g)].map(([, kind, digits, unit]) => {
      const factor =
        unit === "m" ? 1 : (kind === "vcore" ? 1000 : 1) * (unit ? 1024 ** ("KMGTPE".indexOf(unit) + 1) : 1);
      return [kind, Number(digits) * factor];
    });
    return resources(Object.fromEntries(pairs));
  });
}

export function span(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const first = SPAN_UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0s";
  const [[unit, size], [smallUnit, smallSize] = []] = SPAN_UNITS.slice(first);
  const rest = smallSize ? Math.floor((seconds % size) / smallSize) : 0;
  return `${Math.floor(seconds / size)}${unit}${rest ? `\u00a0${rest}${smallUnit}` : ""}`;
}

export const between = (earlier, later) => span(Date.parse(later) - Date.parse(earlier));
export const rfc3339 = (ms) => new Date(ms).toISOString().replace(".000Z", "Z");
export const dateTime = (time) => time.slice(0, 19).replace("T", " ");

// The date is left out on the day of `near`.
export const clock = (time, near) => (time.slice(0, 10) === near.slice(0, 10) ? time.slice(11, 19) : dateTime(time));
export const shortClock = (time, near) => clock(time, near).replace(/:00$/, "");
