// What outlasts a reload: the open conversation, the running turns, the draft and the caller's token.

export const embedded = document.body.classList.contains("embedded");
const TAB = `davepi-agent:${location.pathname}`;
const VISITOR = `${TAB}:visitor`;
let hostOrigin;

// A frame may be refused all storage, so the page around the widget keeps its state for it.
function askHost() {
  return new Promise((resolve) => {
    addEventListener("message", (event) => {
      if (event.source !== parent || hostOrigin || !event.data?.state) return;
      hostOrigin = event.origin;
      resolve(event.data.state);
    });
    parent.postMessage({ ready: true }, "*");
  });
}

function readStorage() {
  try {
    return { ...JSON.parse(sessionStorage.getItem(TAB)), visitor: localStorage.getItem(VISITOR) };
  } catch {
    return {};
  }
}

export const memory = embedded && parent !== window ? await askHost() : embedded ? {} : readStorage();

export function tellHost(message) {
  if (hostOrigin) parent.postMessage(message, hostOrigin);
}

export function remember(changes) {
  Object.assign(memory, changes);
  if (embedded) return tellHost({ state: memory });
  try {
    sessionStorage.setItem(TAB, JSON.stringify(memory));
    if (memory.visitor) localStorage.setItem(VISITOR, memory.visitor);
    else localStorage.removeItem(VISITOR);
  } catch {
    // Without storage the chat still works, until the page is closed.
  }
}

export const runningTurn = () => memory.turns?.[memory.conversation];

/** Keeps the open conversation's turn, or forgets it for `undefined`, which storage leaves out. */
export const rememberTurn = (turn) => remember({ turns: { ...memory.turns, [memory.conversation]: turn } });
