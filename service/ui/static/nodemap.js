// <node-map>: a cell for each node, filled from the bottom. A canvas, since there may be many thousands.

import { h } from "./dom.js";
import { amount, isBytes, label, withUnit } from "./format.js";
import { largestFitting, NAMED_FROM_PITCH, shortened } from "./nodelayout.js";

const FILL_ORDER = ["running", "foreign", "placeholder", "reserved", "drained"];
const MOST_SLICES = 16; // Whole devices are drawn apart.

// From the service's columns to a record for each node. Room on a reserved or drained node is not free.
export function shares(nodes) {
  const [reserved, drained, due] = [nodes.reserved, nodes.drained, nodes.maintenance].map((each) => new Set(each));
  return nodes.name.map((name, index) => {
    const [capacity, running, placeholder, foreign] = ["capacity", "running", "placeholder", "foreign"].map(
      (column) => nodes[column][index],
    );
    const room = drained.has(index) ? "drained" : reserved.has(index) ? "reserved" : "free";
    const left = Math.max(0, capacity - running - placeholder - foreign);
    const closed = Math.min(left, nodes.closed[index]);
    const spare = { free: 0, reserved: 0, drained: 0, [room]: left - closed };
    spare.drained += closed;
    return { name, capacity, running, placeholder, foreign, room, isDue: due.has(index), ...spare };
  });
}

function describe(cell, kind) {
  const uses = ["running", "placeholder", "foreign", "free"].filter((use) => cell[use]);
  if (cell.drained && cell.room !== "drained") uses.push("drained");
  const parts = uses.map((use) => `${amount(kind, cell[use])} ${use === "foreign" ? "by other schedulers" : use}`);
  const size = cell.capacity ? withUnit(kind, cell.capacity) : `no ${label(kind)}`;
  const states = [cell.room !== "free" && cell.room, cell.isDue && "due for maintenance"];
  return `${cell.name}: ${[size, ...parts, ...states].filter(Boolean).join(", ")}`;
}

class NodeMap extends HTMLElement {
  #model;
  #layout;
  #cursor = null; // A name, so that it stays on its node as others come and go.
  #canvas = h("canvas", {
    tabindex: 0,
    role: "application",
    "aria-label": "Map of nodes. Arrow keys move, Enter opens.",
    onpointermove: (event) => event.pointerType === "touch" || this.#point(this.#indexAt(event)),
    onpointerleave: () => this.#canvas.matches(":focus-visible") || this.#point(-1),
    onclick: (event) => this.#open(this.#indexAt(event)),
    onfocus: () =>
      this.#canvas.matches(":focus-visible") &&
      (this.#cursor ?? this.#point(Math.max(0, this.#indexOf(this.#model.selected)))),
    onblur: () => this.#point(-1),
    onkeydown: (event) => this.#press(event),
  });
  #ring = h("div.ring");
  #readout = h("p.readout", { role: "status" });
  #resizes = new ResizeObserver(() => requestAnimationFrame(this.#draw));

  get model() {
    return this.#model;
  }

  set model(model) {
    const isSame = ["cells", "selected", "theme"].every((part) => model[part] === this.#model?.[part]);
    this.#model = model;
    if (!isSame) this.#draw();
  }

  connectedCallback() {
    this.append(this.#canvas, this.#ring, this.#readout);
    this.#resizes.observe(this);
    this.#draw();
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  #draw = () => {
    const width = this.clientWidth;
    if (!width) return;
    const { cells, groups, height, selected } = this.#model;
    this.#layout = largestFitting(groups.length ? groups : [{ nodes: cells.length }], cells.length, width, height);
    const { places, captions, pitch } = this.#layout;
    this.#canvas.width = Math.round(width * devicePixelRatio);
    this.#canvas.height = Math.round(this.#layout.height * devicePixelRatio);
    const pen = this.#canvas.getContext("2d");
    const style = getComputedStyle(this);
    const colours = Object.fromEntries(
      [...FILL_ORDER, "free", "maintenance", "muted", "text", "surface"].map((name) => [name, this.#colour(name)]),
    );
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${style.fontFamily}`;
    cells.forEach((cell, index) => this.#drawCell(pen, colours, cell, places[index], cell.name === selected));
    pen.fillStyle = colours.muted;
    const write = (names, spots, room, drop) =>
      shortened(names, (text) => pen.measureText(text).width <= room).forEach((text, index) =>
        pen.fillText(text, spots[index].x, spots[index].y + drop),
      );
    const narrowest = Math.min(...captions.map((caption) => caption.width));
    write(
      captions.map(({ text }) => text),
      captions,
      narrowest + 6,
      14,
    );
    if (pitch >= NAMED_FROM_PITCH)
      write(
        cells.map(({ name }) => name),
        places,
        pitch - 6,
        pitch + 8,
      );
    this.#point(this.#indexOf(this.#cursor));
  };

  // A canvas does not understand light-dark(), but a computed colour has it resolved.
  #colour(name) {
    this.#ring.style.color = `var(--${name})`;
    return getComputedStyle(this.#ring).color;
  }

  #side() {
    const { pitch } = this.#layout;
    return pitch - (pitch >= 44 ? 6 : pitch >= 22 ? 3 : pitch >= 10 ? 2 : 1);
  }

  #drawCell(pen, colours, cell, { x, y }, isSelected) {
    const side = this.#side();
    const { resource } = this.#model;
    const outline = (colour, thickness) => {
      [pen.strokeStyle, pen.lineWidth] = [colour, thickness];
      pen.strokeRect(x + thickness / 2, y + thickness / 2, side - thickness, side - thickness);
    };
    if (cell.capacity) {
      pen.fillStyle = colours.free;
      pen.fillRect(x, y, side, side);
      let filled = 0;
      for (const use of FILL_ORDER.filter((name) => cell[name])) {
        const height = Math.min(side - filled, Math.max(1, (side * cell[use]) / cell.capacity));
        filled += height;
        pen.fillStyle = colours[use];
        pen.fillRect(x, y + side - filled, side, height);
      }
      const isCounted = resource !== "vcore" && !isBytes(resource) && cell.capacity <= MOST_SLICES;
      for (let slice = 1; isCounted && side >= 5 * cell.capacity && slice < cell.capacity; slice++) {
        pen.clearRect(x, y + Math.round((side * slice) / cell.capacity), side, 1);
      }
    } else outline(colours.free, 1);
    if (cell.room === "drained") {
      // However busy it is: greyed, and struck through.
      pen.globalAlpha = 0.75;
      pen.fillStyle = colours.drained;
      pen.fillRect(x, y, side, side);
      pen.globalAlpha = 1;
      [pen.strokeStyle, pen.lineWidth] = [colours.surface, side > 12 ? 2 : 1];
      pen.stroke(new Path2D(`M${x} ${y + side}L${x + side} ${y}`));
    } else if (cell.room === "reserved" && side > 24) outline(colours.reserved, 2);
    else if (cell.room === "reserved") {
      pen.fillStyle = colours.reserved; // An outline would hide a small cell.
      pen.fillRect(x, y, side, Math.ceil(side / 8));
    }
    if (cell.isDue) {
      const corner = Math.min(side * 0.7, 26);
      pen.fillStyle = colours.maintenance;
      pen.fill(new Path2D(`M${x + side} ${y}v${corner}l${-corner} ${-corner}z`));
    }
    if (isSelected) outline(colours.text, side > 12 ? 3 : 2);
  }

  #indexOf(name) {
    return name ? this.#model.cells.findIndex((cell) => cell.name === name) : -1;
  }

  #indexAt({ offsetX, offsetY }) {
    const { places, pitch } = this.#layout;
    return places.findIndex(({ x, y }) => offsetX >= x && offsetX < x + pitch && offsetY >= y && offsetY < y + pitch);
  }

  #point(index) {
    const cell = this.#model.cells[index];
    const named = cell ?? this.#model.cells[this.#indexOf(this.#model.selected)];
    const text = named
      ? describe(named, this.#model.resource)
      : `Each square is a node, filled by ${label(this.#model.resource)} use.`;
    this.#cursor = cell?.name ?? null;
    this.#ring.hidden = !cell;
    this.#canvas.classList.toggle("pointing", Boolean(cell));
    if (this.#readout.textContent !== text) this.#readout.textContent = text;
    if (!cell) return;
    const { x, y } = this.#layout.places[index];
    Object.assign(this.#ring.style, {
      left: `${x}px`,
      top: `${y}px`,
      width: `${this.#side()}px`,
      height: `${this.#side()}px`,
    });
  }

  #open(index) {
    if (index >= 0) this.#model.open(this.#model.cells[index].name);
  }

  #press(event) {
    const at = Math.max(0, this.#indexOf(this.#cursor));
    const last = this.#model.cells.length - 1;
    const moves = {
      ArrowLeft: () => Math.max(at - 1, 0),
      ArrowRight: () => Math.min(at + 1, last),
      ArrowUp: () => this.#nearest(at, -1),
      ArrowDown: () => this.#nearest(at, 1),
      Home: () => 0,
      End: () => last,
    };
    if (event.altKey || event.metaKey) return;
    if (event.key === "Enter" || event.key === " ") this.#open(at);
    else if (event.key in moves) this.#point(moves[event.key]());
    else return;
    event.preventDefault();
    this.#ring.scrollIntoView({ block: "nearest" });
  }

  #nearest(from, direction) {
    const { places } = this.#layout;
    const { x, y } = places[from];
    const distance = (place) =>
      (place.y - y) * direction > 0 ? Math.abs(place.y - y) + 2 * Math.abs(place.x - x) : Infinity;
    return places.reduce((best, place, index) => (distance(place) < distance(places[best]) ? index : best), from);
  }
}

customElements.define("node-map", NodeMap);
