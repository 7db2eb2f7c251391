// Making elements. All text goes in as text nodes, so no value can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

export function empty(title, advice) {
  return element("div", { class: "empty" }, element("h2", {}, title), element("p", {}, advice));
}

/** Each column is [heading, class, cell], where cell makes a node or a text of a row. */
export function grid(columns, rows) {
  const head = columns.map(([heading, kind]) => element("th", { scope: "col", class: kind === "right" ? kind : "" }, heading));
  const body = element("tbody", {}, ...rows.map((row) => gridRow(columns, row)));
  return element("table", { class: "grid" }, element("thead", {}, element("tr", {}, ...head)), body);
}

export function gridRow(columns, row) {
  return element("tr", {}, ...columns.map(([, kind, cell]) => element("td", { class: kind }, cell(row))));
}

/** Make the children of `old` like `fresh`, touching only what differs, so that focus and selected text survive. */
export function update(old, ...fresh) {
  while (old.childNodes.length > fresh.length) old.lastChild.remove();
  fresh.forEach((node, index) => {
    const before = old.childNodes[index];
    if (!before) old.append(node);
    else if (before.isEqualNode(node)) return;
    else if (before.nodeName !== node.nodeName || node.nodeType === Node.TEXT_NODE) before.replaceWith(node);
    else {
      for (const { name } of [...before.attributes]) if (!node.hasAttribute(name)) before.removeAttribute(name);
      for (const { name, value } of node.attributes) {
        // The page's policy lets a script set a style, but not its attribute.
        if (name === "style") before.style.cssText = value;
        else before.setAttribute(name, value);
      }
      update(before, ...node.childNodes);
    }
  });
}
