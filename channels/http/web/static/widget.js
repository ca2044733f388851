// Puts the chat on another site: <script src="https://agent.example.com/widget.js" async></script>
(() => {
  const script = document.currentScript;
  const chatUrl = new URL("embed", script.src);
  const storageKey = `davepi-agent:${chatUrl}`;
  const ariaLabel = script.dataset.label || "Chat with us";
  const small = matchMedia("(max-width: 480px), (max-height: 520px)");
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const host = make("davepi-agent-widget");
  const root = host.attachShadow({ mode: "open" });

  // A constructed sheet passes a site's Content-Security-Policy, where a <style> element would not.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    :host { all: initial !important; position: fixed !important; z-index: 2147483000 !important; }
    #open, dialog { position: fixed; inset: auto 20px 20px auto; border: 0; box-shadow: 0 8px 32px #10182840; }
    #open { width: 56px; height: 56px; padding: 15px; border-radius: 50%; background: #3560c9; cursor: pointer; }
    #open:focus-visible { outline: 2px solid #3560c9; outline-offset: 3px; }
    svg { display: block; fill: none; stroke: #fff; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round; }
    dialog { bottom: 88px; width: 400px; height: min(640px, 100dvh - 108px); max-width: none; max-height: none; margin: 0;
      padding: 0; border-radius: 16px; overflow: hidden; color-scheme: light dark; font: 16px system-ui, sans-serif; }
    dialog:modal { inset: 0; width: 100%; height: 100dvh; border-radius: 0; }
    iframe, div { position: absolute; width: 100%; height: 100%; border: 0; }
    div { align-content: center; text-align: center; background: Canvas; touch-action: none; }
    div button { margin: 4px; padding: 8px 16px; font: inherit; }
  `);
  root.adoptedStyleSheets = [sheet];

  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  const button = make("button", { id: "open", ariaLabel, onclick: () => setOpen(!panel.open) });
  const panel = make("dialog", { ariaLabel, onclose: drawButton });
  const cover = make("div");
  const status = make("p", { role: "status" });
  const retry = make("button", { textContent: "Try again", onclick: load });
  let frame, ready;
  button.style.background = script.dataset.color ?? "";
  svg.append(path);
  button.append(svg);
  cover.append(status, make("button", { textContent: "Close", onclick: () => setOpen(false) }), retry);
  panel.append(cover);
  root.append(button, panel);

  const tell = (news) => ready && frame.contentWindow.postMessage({ modal: small.matches, ...news }, chatUrl.origin);

  function showCover(text, failed) {
    frame?.remove();
    status.textContent = text;
    frame = null;
    ready = cover.hidden = false;
    retry.hidden = !failed;
  }

  function load() {
    showCover("Loading…");
    const loading = (frame = make("iframe", { title: ariaLabel, src: chatUrl, inert: true }));
    // A frame that failed loads too, but never says that it is ready.
    const check = () => frame === loading && (loading.heard-- > 0 || showCover("Chat is unavailable.", true));
    Object.assign(frame, { heard: 0, onload: () => setTimeout(check, 1000) });
    panel.prepend(frame);
  }

  function drawButton() {
    button.ariaExpanded = panel.open;
    path.setAttribute("d", panel.open ? "M6 9l6 6 6-6" : "M4 20V8a4 4 0 0 1 4-4h8a4 4 0 0 1 4 4v5a4 4 0 0 1-4 4H8z");
  }

  function setOpen(open) {
    panel.close();
    if (open && !frame) load();
    if (open) panel[small.matches ? "showModal" : "show"]();
    drawButton();
    if (!open) return button.focus();
    if (ready) frame.focus();
    tell({ opened: true });
  }

  // The frame may have no storage of its own. Each tab keeps its own state, and a new tab starts from the latest.
  function stored(area, changes) {
    try {
      const state = { ...JSON.parse(window[area].getItem(storageKey)), ...changes };
      if (changes) window[area].setItem(storageKey, JSON.stringify(state));
      return state;
    } catch {}
  }

  addEventListener("message", ({ source, origin, data }) => {
    if (source !== frame?.contentWindow || origin !== chatUrl.origin) return;
    if (data.ready) {
      frame.heard++;
      ready = cover.hidden = true;
      frame.inert = false;
      const { visitor, conversation } = stored("localStorage") ?? {};
      tell({ state: { conversation, ...stored("sessionStorage"), visitor }, path: location.pathname });
      if (panel.open) frame.focus();
    }
    for (const [name, value] of Object.entries(data.changes ?? {})) {
      if (name !== "visitor") stored("sessionStorage", { [name]: value });
      if (name === "visitor" || name === "conversation") stored("localStorage", { [name]: value });
    }
    if (data.close) setOpen(false);
  });
  panel.onkeydown = ({ key }) => key === "Escape" && setOpen(false);
  small.onchange = () => panel.open && setOpen(true);
  drawButton();
  // Outside the body, so that no rule for the body's children counts it.
  const attach = () => document.documentElement.append(host);
  if (document.readyState === "loading") addEventListener("DOMContentLoaded", attach);
  else attach();
})();
