// Signing in, and running SQL. The console knows the server only as a SQL client does.

const LOST = { state: "08006", message: "the connection to the server was lost" };
export const SIGNED_OUT = "28000";

async function post(route, fields) {
  const response = await fetch(`console/${route}`, { method: "POST", body: JSON.stringify(fields) }).catch(() => null);
  if (!response) throw LOST;
  if (response.ok) return response.json();
  throw response.status === 401 ? { ...(await response.json()), state: SIGNED_OUT } : { message: await response.text() };
}

export const login = () => JSON.parse(sessionStorage.getItem("login"));

export async function signIn(fields) {
  sessionStorage.setItem("login", JSON.stringify({ ...(await post("login", fields)), user: fields.user }));
}

export async function signOut() {
  const { token } = login();
  sessionStorage.removeItem("login");
  await post("logout", { token }).catch(() => {});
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
  socket.onclose = ({ wasClean }) => {
    if (!wasClean) onEvent({ error: LOST });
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
const RESERVED = /^(all|and|as|case|check|default|desc|end|from|group|in|left|limit|not|offset|on|or|order|right|select|table|to|user|when|where|window)$/;
export const identifier = (name) => (/^[a-z_][a-z0-9_]*$/.test(name) && !RESERVED.test(name) ? name : `"${name.replaceAll('"', '""')}"`);
