// The frame: signing in, the theme, and which view is shown and kept up to date.

import { byId } from "./dom.js";
import * as plan from "./plan.js";
import * as queries from "./queries.js";
import { SIGNED_OUT, login, signIn, signOut } from "./server.js";
import * as sql from "./sql.js";
import * as streams from "./streams.js";

const VIEWS = { sql, streams, queries, plan };
const REFRESH_MILLISECONDS = 1000;
const form = byId("sign-in");
let timer;
let showing = 0;

function say(place, text) {
  place.hidden = !text;
  if (place.textContent !== (text ?? "")) place.textContent = text ?? "";
}

function show() {
  const wanted = location.hash.slice(1);
  const name = login() && (Object.hasOwn(VIEWS, wanted) ? wanted : "sql");
  for (const each of Object.keys(VIEWS)) byId(`view-${each}`).hidden = each !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  document.querySelector("nav").hidden = !name;
  byId("sign-out").hidden = !login()?.has_password;
  form.hidden = Boolean(name);
  say(byId("trouble"), null);
  clearTimeout(timer);
  showing += 1;
  if (name) keepFresh(VIEWS[name], showing);
  else form.elements.password.focus();
}

async function keepFresh(view, turn) {
  const slow = setTimeout(() => turn === showing && say(byId("trouble"), "Waiting for the server, which is busy."), 3000);
  const error = document.hidden ? null : await view.refresh().catch((fault) => fault);
  clearTimeout(slow);
  if (turn !== showing) return;
  say(byId("trouble"), error && `This view cannot be brought up to date: ${error.message}.`);
  if (view !== sql || error) timer = setTimeout(() => keepFresh(view, turn), REFRESH_MILLISECONDS);
}

/** A server with no password takes anyone. */
async function start() {
  try {
    if (!login()) await signIn({});
  } catch (error) {
    if (error.state !== SIGNED_OUT) {
      say(byId("trouble"), `Cannot sign in: ${error.message}.`);
      setTimeout(start, REFRESH_MILLISECONDS);
      return;
    }
  }
  show();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const error = await signIn(Object.fromEntries(new FormData(form))).catch((fault) => fault);
  say(form.querySelector(".problem"), error?.message);
  form.elements.password.value = "";
  show();
});

byId("sign-out").addEventListener("click", async () => {
  await signOut();
  sessionStorage.removeItem("sql");
  location.reload();
});

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
  dispatchEvent(new Event("theme"));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const followPreference = () => setTheme(localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light"));
prefersDark.addEventListener("change", followPreference);
byId("theme").addEventListener("click", () => {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  followPreference();
});

addEventListener("keydown", (event) => {
  const name = event.altKey && !event.ctrlKey && Object.keys(VIEWS)[event.code.replace("Digit", "") - 1];
  if (name) {
    event.preventDefault();
    location.hash = name;
  }
});
addEventListener("hashchange", show);
addEventListener("signedout", () => {
  if (!login()) return;
  const hadPassword = login().has_password;
  sessionStorage.removeItem("login");
  // Whoever signs in next must find nothing that was read with the old rights.
  if (hadPassword) location.reload();
  else start();
});
followPreference();
start();
