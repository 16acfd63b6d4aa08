// Building and updating elements. Text only ever becomes text nodes: nothing here parses markup.

const PROPERTIES = Symbol("properties");

// h("a.quiet", {href}, ...children). Handlers, `value` and `model` are properties; the rest are attributes.
export function h(selector, options, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (options?.constructor !== Object) [options, children] = [{}, [options, ...children]];
  const { class: extra, style, ...rest } = options;
  if (classes.length || extra) element.className = [...classes, extra ?? ""].join(" ").trim();
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, value);
  element.append(...present(children));
  element[PROPERTIES] = {};
  for (const [name, value] of Object.entries(rest)) {
    if (name.startsWith("on") || name === "value" || name === "model")
      element[name] = element[PROPERTIES][name] = value;
    else if (name.startsWith("aria-") ? value != null : value || value === 0) element.setAttribute(name, value);
  }
  return element;
}

// Make `parent` show `children`, keeping the elements it has so that focus, selection and scrolling survive.
export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(
    parent,
    present(children).map((child) => (child instanceof Node ? child : new Text(child))),
  );
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}

function identity(node) {
  return `${node.nodeName} ${node.getAttribute?.("data-key") ?? ""}`;
}

function patchChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, node) {
  if (node instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style")
      old.style.cssText = value; // The security policy forbids setting the attribute.
    else old.setAttribute(name, value);
  }
  if (!("model" in node[PROPERTIES])) patchChildren(old, [...node.childNodes]);
  const isBeingEdited = old === document.activeElement && old.type === "search";
  for (const name of Object.keys(old[PROPERTIES])) if (!(name in node[PROPERTIES])) old[name] = null;
  for (const [name, value] of Object.entries(node[PROPERTIES])) {
    if (old[name] !== value && !(name === "value" && isBeingEdited)) old[name] = value;
  }
  old[PROPERTIES] = node[PROPERTIES];
  return old;
}
