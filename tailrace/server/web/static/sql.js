// The SQL view: running what is in the editor, and saying how it went.

import { byId, element, update } from "./dom.js";
import * as editor from "./editor.js";
import { examples } from "./examples.js";
import * as result from "./result.js";
import { run } from "./server.js";

const MOST_MESSAGES = 50;
let stopRun = null;
let texts = [];

export async function refresh() {
  const groups = await examples();
  texts = [];
  const options = groups.map(([label, queries]) => element("optgroup", { label },
    ...Object.entries(queries).map(([title, text]) => element("option", { value: texts.push(text) - 1 }, title))));
  update(byId("examples"), element("option", { value: "" }, "Examples"), ...options);
}

function start() {
  stop();
  const text = editor.box.value;
  byId("error").hidden = true;
  byId("messages").replaceChildren();
  editor.clearFault();
  result.start();
  byId("stop").disabled = false;
  let hasRows = false;
  stopRun = run(text, (event) => {
    if (event.columns) result.begin(event.columns, event.continuous), (hasRows = true);
    if (event.rows) result.add(event.rows, event.total);
    if (event.notice) note([`${event.notice.severity}: ${event.notice.message}.`, event.notice.hint].join(" "));
    if (event.tag && !(hasRows && event.tag.startsWith("SELECT"))) note(event.tag);
    if (event.tag) hasRows = false;
    if (event.error) fail(event.error, text);
    if (event.end) result.end("Done"), stop(), refresh();
  });
}

function stop() {
  stopRun?.();
  stopRun = null;
  if (document.activeElement === byId("stop")) byId("run").focus();
  byId("stop").disabled = true;
  result.end("Stopped");
}

function note(text) {
  const list = byId("messages");
  list.append(element("li", {}, text));
  if (list.childElementCount > MOST_MESSAGES) list.firstChild.remove();
  list.scrollTop = list.scrollHeight;
}

function fail({ state, message, detail, hint, position }, text) {
  const lines = [element("p", {}, element("b", {}, `ERROR ${state}: `), message)];
  lines.push(...[detail, hint].filter(Boolean).map((each) => element("p", {}, each)));
  if (position && editor.box.value === text) {
    const { line, column, goThere } = editor.markFault(position);
    const link = element("button", { class: "link" }, `Line ${line}, column ${column}`);
    link.addEventListener("click", goThere);
    lines.push(link);
    if (document.activeElement === editor.box) goThere();
  }
  byId("error").replaceChildren(...lines);
  byId("error").hidden = false;
  result.end("Failed");
}

byId("run").addEventListener("click", start);
byId("stop").addEventListener("click", stop);
byId("examples").addEventListener("change", ({ target }) => target.value && editor.setText(texts[target.value]));
editor.box.addEventListener("input", () => texts.includes(editor.box.value) || (byId("examples").value = ""));
addEventListener("keydown", (event) => {
  if (byId("view-sql").hidden) return;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.preventDefault(), start();
  if (event.key === "Escape") stop();
});
addEventListener("pagehide", stop);
