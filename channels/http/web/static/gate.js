// What stands before the chat: signing in, the access token, or why the agent cannot be used.

import { json, me } from "./api.js";
import { byId, h } from "./dom.js";
import { currentPath, setAddress } from "./routes.js";
import { embedded, forgetPerson, hearHost, hearTabs, keep, state } from "./state.js";

const gate = byId("gate");
let retry;

function wording(error) {
  // The reason is for whoever runs the site, who finds it in the browser's console.
  if (embedded) return ["Chat is unavailable", "Please try again in a little while.", "Try again"];
  if (error.linkUrl) return ["Welcome", "Sign in with your dAvePi account to ask about your data.", "Sign in"];
  if (error.code !== "UNAUTHORIZED") return ["The chat is not available", error.message, "Try again"];
  const hint = state.token ? "That token was not accepted." : "Whoever runs this assistant can give you one.";
  return ["Enter your access token", hint, "Continue"];
}

function ask(error) {
  const token = error.code === "UNAUTHORIZED" && !embedded;
  if (embedded) console.warn(`davepi-agent: ${error.message}`);
  ["gate-title", "gate-text", "gate-button"].forEach((id, n) => (byId(id).textContent = wording(error)[n]));
  byId("token-field").hidden = !token;
  gate.hidden = false;
  byId(token ? "token" : "gate-button").focus();
  return new Promise((resolve) => {
    retry = resolve;
    gate.onsubmit = (event) => {
      event.preventDefault();
      if (token) keep({ token: byId("token").value.trim() });
      resolve();
    };
  });
}

/** A personal link holds its token after the `#`, which a browser sends to no server. */
function takeTokenFromLink() {
  if (embedded || !location.hash.startsWith("#token=")) return false;
  keep({ token: location.hash.slice("#token=".length) });
  setAddress("");
  return true;
}

function admit(person) {
  Object.assign(me, person);
  if (state.person !== me.id && !embedded) forgetPerson();
  if (state.afterSignIn) setAddress(state.afterSignIn);
  keep({ person: me.id, afterSignIn: null });
  gate.reset();
  gate.hidden = true;
}

/** Resolves once the agent accepts this browser, and `me` says as whom. */
export async function passGate() {
  takeTokenFromLink();
  addEventListener("popstate", () => takeTokenFromLink() && location.reload());
  hearHost((news) => news.opened && retry?.());
  hearTabs((news) => news.person && !me.id && location.reload());
  for (let pressed = false; ; ) {
    try {
      return admit(await json("/me"));
    } catch (error) {
      if (error.status === 403 && state.visitor && !embedded) {
        // The agent no longer serves visitors, but may still let this browser in.
        keep({ visitor: null });
      } else if (error.linkUrl && pressed) {
        keep({ afterSignIn: currentPath() });
        // The link is fetched after the press, since one from page load may have expired.
        location.assign(`${error.linkUrl}?chat`);
        await ask(error);
      } else {
        await ask(error);
        pressed = true;
      }
    }
  }
}

/** Stands in for an operator's page while this browser has no operator's token. */
export function operatorForm() {
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  const status = h("p", { role: "status" }, "This page is for whoever runs the assistant.");
  async function submit(event) {
    event.preventDefault();
    const earlier = state.token;
    state.token = input.value.trim();
    const reply = await json("/me", { headers: { "X-Agent-Person": "" }, expectRefusal: true }).catch(() => null);
    keep({ token: reply?.operator ? state.token : earlier });
    if (reply?.operator) location.reload();
    else status.textContent = "That is not an operator's token.";
  }
  const button = h("button", { class: "button primary" }, "Continue");
  return h("form", { class: "card panel", submit }, status, h("label", {}, "Operator's token", input), button);
}
