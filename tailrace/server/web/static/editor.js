// The SQL text box: colours, and a mark at the place of an error.

import { byId, element } from "./dom.js";
import * as draft from "./draft.js";

const KEYWORDS = new Set(`active advance after all alter and append archived as asc at begin between by case commit cqtime
  create delete desc distinct drop dstream else end event except exists explain filter from full group having in inner
  insert interval into is istream join landmark left like limit match_recognize materialized not now null on or order over
  overload partition range replace right rows rstream select session set slack start stream table then truncate type
  unbounded union update using values view visible when where with within`.split(/\s+/));
const TOKEN = /(--.*|\/\*[^]*?(?:\*\/|$))|('(?:[^']|'')*'?)|(\d+(?:\.\d+)?)|"[^"]*"?|[\p{L}_][\p{L}\p{N}_$]*|\s+|[^]/gu;
// Past this the text is not coloured, since every key paints all of it again.
const MOST_PAINTED = 20_000;

export const box = byId("sql");

function paint(faultAt = -1) {
  const parts = [];
  const text = box.value;
  for (const match of text.slice(0, MOST_PAINTED).matchAll(TOKEN)) {
    const [token, comment, string, number] = match;
    const isFault = match.index <= faultAt && faultAt < match.index + token.length;
    const isKeyword = KEYWORDS.has(token.toLowerCase());
    const kind = isFault ? "fault" : comment ? "comment" : string ? "string" : number ? "number" : isKeyword && "keyword";
    parts.push(kind ? element("span", { class: kind }, token) : token);
  }
  const end = element("span", faultAt >= text.length ? { class: "fault" } : {}, "\u00a0");
  byId("painted").replaceChildren(...parts, text.slice(MOST_PAINTED), end);
}

/** As if typed, so that it can be undone. */
export function setText(text) {
  const focused = document.activeElement;
  box.select();
  box.focus();
  if (!document.execCommand("insertText", false, text)) box.value = text;
  focused.focus();
  changed();
}

export const clearFault = () => paint();

/** `position` counts characters from 1, as PostgreSQL does. Return its line and column, and a way to go there. */
export function markFault(position) {
  const before = [...box.value].slice(0, position - 1).join("");
  const lines = before.split("\n");
  const goThere = () => {
    box.focus();
    box.setSelectionRange(before.length, before.length);
  };
  paint(before.length);
  return { line: lines.length, column: [...lines.at(-1)].length + 1, goThere };
}

function changed() {
  paint();
  draft.save(box.value);
}

export function openFor(role) {
  box.value = draft.claim(role);
  paint();
}

box.addEventListener("input", changed);
