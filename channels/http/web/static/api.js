import { pause } from "./dom.js";
import { embedded, keep, state } from "./state.js";

// The server sends a heartbeat every 15 seconds, so a longer silence is a dead connection.
const SILENCE_MS = 40_000;
const RETRY_MS = [200, 500, 1000, 2000, 4000, ...Array(35).fill(8000)];

/** The body of GET /me, once the agent has accepted this browser. */
export const me = {};

// A header holds bytes, and the agent reads them as UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

function credentials() {
  // The agent refuses the request if this browser has become someone else since the page was drawn.
  const person = me.id && { "X-Agent-Person": me.id };
  if (embedded) return { ...person, "X-Agent-Visitor": state.visitor || "new" };
  if (state.token) return { ...person, Authorization: `Bearer ${asBytes(state.token)}` };
  return { ...person, ...(state.visitor && { "X-Agent-Visitor": state.visitor }) };
}

/**
 * Resolves to the response, or throws an Error with the server's `code`, `status` and `linkUrl`.
 * A `body` is sent as JSON unless it is a FormData. A person who is no longer signed in is sent to sign in.
 */
export async function request(path, { body, method = body ? "POST" : "GET", headers, expectRefusal, ...options } = {}) {
  const isForm = body instanceof FormData;
  const response = await fetch(`.${path}`, {
    method,
    body: isForm ? body : body && JSON.stringify(body),
    headers: { ...(!isForm && { "Content-Type": "application/json" }), ...credentials(), ...headers },
    ...options,
  }).catch(() => {
    throw new Error("The assistant cannot be reached. Check your connection and try again.");
  });
  const visitor = response.headers.get("X-Agent-Visitor");
  if (visitor) keep({ visitor });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (response.status === 401 && me.id && !expectRefusal) location.reload();
  const fallback = `The assistant is not available (${response.status}).`;
  throw Object.assign(new Error(fallback), error, { status: response.status });
}

export const json = async (path, options) => (await request(path, options)).json();

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const silence = setTimeout(() => reader.cancel(), SILENCE_MS);
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    clearTimeout(silence);
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, id, event, data] = block.match(/^id: (.*)\nevent: (.*)\ndata: ([^]*)/) ?? [];
      if (id) yield { id, event, data: JSON.parse(data) };
    }
  }
}

/** Yields each event of a turn once, and `offline` and `online` around a break. `response` is its stream, if open. */
export async function* follow(turnId, response, signal) {
  let lastId = "0";
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      response ??= await request(`/turns/${turnId}/events`, { headers: { "Last-Event-ID": lastId }, signal });
      yield { event: "online" };
      for await (const frame of frames(response)) {
        if (signal.aborted) return;
        [lastId, failures] = [frame.id, 0];
        yield frame;
        if (frame.event === "final" || frame.event === "error") return;
      }
    } catch (error) {
      if (error.status < 500) throw error;
    }
    if (failures >= RETRY_MS.length) throw new Error("The connection was lost. Reload the page to see the answer.");
    response = null;
    yield { event: "offline" };
    await pause(RETRY_MS[failures]);
  }
}
