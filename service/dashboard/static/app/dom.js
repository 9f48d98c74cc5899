// Building and updating elements. Strings only ever become text nodes, so users' text cannot become markup.

const HANDLERS = ["onclick", "onchange", "oninput"];

/** h("a.button", {href}, "text", child, [more]). The properties may be left out; null and false are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
  for (const child of nodes(rest)) element.append(child);
  return element;
}

/** Make the children of `parent` like these, in place. What has not changed keeps its focus, selection and scroll. */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const present = [...parent.childNodes];
  wanted.forEach((node, at) => {
    const old = present[at];
    if (!old) parent.append(node);
    else if (old === node) return;
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) update(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

function update(old, node) {
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // the user opens and closes <details>
    if (value === null) old.removeAttribute(name);
    else if (name === "style")
      old.style.cssText = value; // the page's policy forbids the attribute
    else old.setAttribute(name, value);
  }
  for (const handler of HANDLERS) old[handler] = node[handler];
  patch(old, [...node.childNodes]);
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}
