// The frame: signing in, the theme, and which view is shown and kept up to date.
//
// A page serves one role. When that role's sign-in ends the page is loaded anew, which is the one way to be rid of all
// that it holds: results, charts, errors, the views' contents, and the editor's undo history.

import { byId } from "./dom.js";
import * as editor from "./editor.js";
import * as plan from "./plan.js";
import * as queries from "./queries.js";
import { SIGNED_OUT, confirmSignIn, login, signIn, signOut } from "./server.js";
import * as sql from "./sql.js";
import * as streams from "./streams.js";
import * as workers from "./workers.js";

const VIEWS = { sql, streams, queries, plan, workers };
const REFRESH_MILLISECONDS = 1000;
const form = byId("sign-in");
let hasOwner = false;
let timer;
let showing = 0;

function say(place, text) {
  place.hidden = !text;
  if (place.textContent !== (text ?? "")) place.textContent = text ?? "";
}

function show() {
  if (login() && !hasOwner) {
    hasOwner = true;
    editor.openFor(login().role);
    keepSignedIn();
  }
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

async function start() {
  try {
    await confirmSignIn();
  } catch (error) {
    if (error.state !== SIGNED_OUT) {
      say(byId("trouble"), `Cannot sign in: ${error.message}.`);
      setTimeout(start, REFRESH_MILLISECONDS);
      return;
    }
  }
  addEventListener("hashchange", show);
  show();
}

function leave() {
  document.documentElement.hidden = true;
  signOut();
  location.reload();
}

/** A server that does not answer may only be busy, so that ends nothing. */
const checkSignIn = () => login() && confirmSignIn().catch((error) => error.state === SIGNED_OUT && leave());

/** The SQL view asks the server for nothing, and would otherwise stay on the screen after its sign-in has ended. */
function keepSignedIn() {
  setTimeout(async () => {
    await checkSignIn();
    keepSignedIn();
  }, REFRESH_MILLISECONDS);
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  // One attempt at a time, or a slow one could sign another role in to a page that already has its owner.
  if (form.ariaBusy) return;
  form.ariaBusy = true;
  const error = await signIn(Object.fromEntries(new FormData(form))).catch((fault) => fault);
  form.ariaBusy = null;
  say(form.querySelector(".problem"), error?.message);
  form.elements.password.value = "";
  show();
});

byId("sign-out").addEventListener("click", leave);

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
addEventListener("signedout", checkSignIn);
// Back and Forward can bring a page back whole, after another role has signed in to the tab.
addEventListener("pagehide", () => (document.documentElement.hidden = true));
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
followPreference();
start();
