// Keeping the editor's text across a reload, for the role that wrote it.
//
// A browser writes sessionStorage to disk in order to restore tabs, so text that may hold a password stays out of it.

const MOST_KEPT = 200_000;
// Each of these comes before the secret itself, so no part of one is stored while it is being typed.
const BEFORE_A_SECRET = /password|authorization|first_line|:\/\/|\b(create|alter)\s+(user|role|source|sink)\b/i;
const STRING = /(?<=')[^'\s]{4,}(?=')/g;

// While nobody is signed in, storage is empty, and the last role's text is only here.
let unclaimed = JSON.parse(sessionStorage.getItem("draft"));
let owner = null;
// The strings of the latest text that had a secret. They are still secret when the words before them are deleted.
let secrets = [];

/** Return the text that this role left, and forget any other's. */
export function claim(role) {
  const text = unclaimed?.role === role ? unclaimed.text : "";
  [owner, unclaimed] = [role, null];
  save(text);
  return text;
}

export function save(text) {
  const hasSecret = BEFORE_A_SECRET.test(text);
  if (hasSecret) secrets = text.match(STRING) ?? [];
  if (!text || hasSecret || secrets.some((each) => text.includes(each))) sessionStorage.removeItem("draft");
  else sessionStorage.setItem("draft", JSON.stringify({ role: owner, text: text.slice(0, MOST_KEPT) }));
}
