// Signing in, and running SQL. The console knows the server only as a SQL client does.

const LOST = { state: "08006", message: "the connection to the server was lost" };
const TOO_LONG = { state: "54000", message: "the console takes up to 4 MiB of SQL" };
const [CLOSED_AS_USUAL, TOO_BIG] = [1000, 1009];
export const SIGNED_OUT = "28000";

async function post(route, fields) {
  // With keepalive, signing out reaches the server although the page is reloaded at once.
  const request = { method: "POST", body: JSON.stringify(fields), keepalive: route === "logout" };
  const response = await fetch(`console/${route}`, request).catch(() => null);
  if (!response) throw LOST;
  if (response.ok) return response.json();
  throw response.status === 401 ? { ...(await response.json()), state: SIGNED_OUT } : { message: await response.text() };
}

let current = null;

/** Return {token, role, has_password}, once the server has confirmed them to this page. */
export const login = () => current;

export async function signIn(fields) {
  current = await post("login", fields);
  sessionStorage.setItem("login", JSON.stringify(current));
}

/** Go on with the tab's sign-in if it still holds. If not, try for a new one: a server with no password takes anyone. */
export async function confirmSignIn() {
  const known = current ?? JSON.parse(sessionStorage.getItem("login"));
  if (known && (await post("check", { token: known.token })).holds) {
    current = known;
    return;
  }
  if (!current) sessionStorage.clear();
  if (current?.has_password) throw { state: SIGNED_OUT };
  await signIn({});
}

export function signOut() {
  if (current) post("logout", { token: current.token }).catch(() => {});
  // A page that Back has brought out of the cache runs on until its reload, and the tab's sign-in may be another's by then.
  if (JSON.parse(sessionStorage.getItem("login"))?.token === current?.token) sessionStorage.removeItem("login");
  current = null;
}

/** Call onEvent with each of the server's events, and lastly with {end}. Return a function that stops the run. */
export function run(sql, onEvent) {
  const socket = new WebSocket(new URL("console/run", location.href).href.replace(/^http/, "ws"));
  socket.onopen = () => socket.send(JSON.stringify({ token: login()?.token ?? "", sql: sql.toWellFormed?.() ?? sql }));
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if (event.error?.state === SIGNED_OUT) dispatchEvent(new Event("signedout"));
    onEvent(event);
    if (event.rows) socket.send("ready");
  };
  socket.onclose = ({ code }) => {
    if (code !== CLOSED_AS_USUAL) onEvent({ error: code === TOO_BIG ? TOO_LONG : LOST });
    onEvent({ end: true });
  };
  return () => {
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
  };
}

/** Resolve to the rows of each one-time query, as objects. */
export function read(...queries) {
  const results = [];
  let names;
  return new Promise((resolve, reject) => {
    run(queries.join(";"), ({ columns, rows, error, end }) => {
      if (columns) results.push([]), (names = columns.map((column) => column.name));
      if (rows) results.at(-1).push(...rows.map((row) => Object.fromEntries(row.map((value, i) => [names[i], value]))));
      if (error) reject(error);
      if (end) resolve(results);
    });
  });
}

export const literal = (text) => `'${text.replaceAll("'", "''")}'`;
const RESERVED = new Set(`all and any array as asc both case cast check collate column constraint create cross current_date
  current_time current_timestamp current_user default desc distinct do else end except false fetch for foreign from full
  grant group having in inner intersect into is join lateral leading left like limit localtime natural not null offset on
  only or order outer primary references returning right select session_user some table then to trailing true union unique
  user using when where window with`.split(/\s+/));
export const identifier = (name) => (/^[a-z_][a-z0-9_]*$/.test(name) && !RESERVED.has(name) ? name : `"${name.replaceAll('"', '""')}"`);
