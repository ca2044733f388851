// What stands before the chat: signing in, the access token, or why the agent cannot be used.

import { json } from "./api.js";
import { byId } from "./dom.js";
import { embedded, memory, remember } from "./memory.js";

const gate = byId("gate");

function ask(error) {
  const token = error.code === "UNAUTHORIZED";
  const hint = memory.token ? "That token was not accepted." : "Whoever runs this agent set it as AGENT_HTTP_TOKEN.";
  let wording = ["The chat is not available", error.message, "Try again"];
  if (token) wording = ["Enter the access token", hint, "Continue"];
  if (error.linkUrl) wording = ["Welcome", "Sign in with your dAvePi account to ask about your data.", "Sign in"];
  ["gate-title", "gate-text", "gate-button"].forEach((id, n) => (byId(id).textContent = wording[n]));
  byId("token-field").hidden = !token;
  gate.hidden = false;
  byId(token ? "token" : "gate-button").focus();
  return new Promise((resolve) => {
    gate.onsubmit = (event) => {
      event.preventDefault();
      if (token)
        remember({
          token: byId("token")
            .value.trim()
            .replace(/[^ -~]/g, "?"),
        });
      resolve();
    };
  });
}

/** Resolves to the kind of caller, once the agent accepts this browser. */
export async function passGate() {
  for (let pressed = false; ;) {
    try {
      const { kind } = await json("/me");
      gate.hidden = true;
      return kind;
    } catch (error) {
      if (error.status === 403 && memory.visitor && !embedded) {
        // The agent no longer serves visitors, but may still let this browser in.
        remember({ visitor: null });
      } else if (error.linkUrl && pressed) {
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
