// What outlasts a reload. The tokens belong to the browser, and all else, such as drafts, to this tab.

export const embedded = document.body.classList.contains("embedded");
const NAME = `davepi-agent:${location.pathname}`;
const CREDENTIALS = ["token", "visitor"];
const otherTabs = new BroadcastChannel(NAME);
/** The page around the widget. */
export let hostUrl;
/** Whether the widget covers that page. */
export let modal = false;

// A frame may be refused all storage, so the page around the widget keeps its state for it.
function askHost() {
  return new Promise((resolve) => {
    addEventListener("message", ({ source, origin, data }) => {
      if (source !== parent) return;
      modal = data?.modal ?? modal;
      if (hostUrl || !data?.state) return;
      hostUrl = new URL(data.path ?? "/", origin);
      resolve(data.state);
    });
    parent.postMessage({ ready: true }, "*");
  });
}

function readStorage() {
  try {
    const credentials = CREDENTIALS.map((name) => [name, localStorage.getItem(`${NAME}:${name}`)]);
    return { ...JSON.parse(sessionStorage.getItem(NAME)), ...Object.fromEntries(credentials) };
  } catch {
    return {};
  }
}

export const state = embedded && parent !== window ? await askHost() : embedded ? {} : readStorage();

export function tellHost(message) {
  if (hostUrl) parent.postMessage(message, hostUrl.origin);
}

/** Only what changed is written where other tabs read it, so that no tab undoes another's work. */
export function keep(changes) {
  Object.assign(state, changes);
  if (embedded) return tellHost({ changes });
  try {
    const { token, visitor, ...own } = state;
    sessionStorage.setItem(NAME, JSON.stringify(own));
    for (const name of CREDENTIALS.filter((name) => name in changes)) {
      if (changes[name]) localStorage.setItem(`${NAME}:${name}`, changes[name]);
      else localStorage.removeItem(`${NAME}:${name}`);
    }
  } catch {
    // Without storage the chat still works, until the page is closed.
  }
}

/** Sets one entry of a map in the state, or removes it for `undefined`, which storage leaves out. */
export const keepEntry = (map, name, value) => keep({ [map]: { ...state[map], [name]: value } });

/** Drops all that this tab holds of one person. */
export const forgetPerson = () => keep({ person: null, drafts: {}, sent: {} });

export function hearHost(listener) {
  addEventListener("message", ({ source, origin, data }) => source === parent && origin === hostUrl?.origin && listener(data));
}

export const tellTabs = (news) => otherTabs.postMessage(news);
export const hearTabs = (listener) => otherTabs.addEventListener("message", ({ data }) => listener(data));
