// Who is signed in, and signing out of every tab.

import { me, request } from "./api.js";
import { byId } from "./dom.js";
import { embedded, forgetPerson, hearTabs, keep, state, tellTabs } from "./state.js";

const SIGN_OUT_MS = 5000;
const ROLES = { operator: "Operator", linked: "dAvePi user", visitor: "Visitor" };

function leave() {
  forgetPerson();
  document.body.hidden = true;
  history.replaceState(null, "", location.pathname);
  location.reload();
}

async function signOut() {
  document.body.hidden = true;
  try {
    if (me.kind === "linked") await request("/logout", { body: {}, signal: AbortSignal.timeout(SIGN_OUT_MS) });
  } catch (error) {
    // Only the agent can end its cookie.
    document.body.hidden = false;
    return (byId("list-status").textContent = `You are still signed in. ${error.message}`);
  }
  keep({ token: null });
  tellTabs({ person: null });
  leave();
}

export function showAccount() {
  if (embedded) return;
  const name = me.name || ROLES[me.kind];
  for (const place of document.querySelectorAll("[data-person]")) place.textContent = place.title = name;
  byId("sign-out").hidden = me.kind !== "linked" && !state.token;
  byId("sign-out").addEventListener("click", signOut);
  tellTabs({ person: me.id });
  hearTabs((news) => "person" in news && news.person !== me.id && leave());
  // Back can bring a page out of the browser's cache just as it was, long after its person has signed out.
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
}
