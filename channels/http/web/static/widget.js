// Puts the chat on another site: <script src="https://agent.example.com/widget.js" async></script>
(() => {
  const script = document.currentScript;
  const chatUrl = new URL("embed", script.src);
  const storageKey = `davepi-agent:${chatUrl}`;
  const host = document.createElement("davepi-agent-widget");
  const root = host.attachShadow({ mode: "open" });

  // A constructed sheet passes a site's Content-Security-Policy, where a <style> element would not.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    :host { all: initial !important; }
    button, iframe { position: fixed; right: 20px; z-index: 2147483000; border: 0; box-shadow: 0 8px 32px #10182840; }
    button { bottom: 20px; width: 56px; height: 56px; padding: 15px; border-radius: 50%; background: #3560c9; cursor: pointer; }
    button:hover { filter: brightness(1.1); }
    button:focus-visible { outline: 2px solid #3560c9; outline-offset: 3px; }
    svg { display: block; fill: none; stroke: #fff; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round; }
    iframe { bottom: 88px; width: 400px; height: min(640px, 100dvh - 108px); border-radius: 16px; background: Canvas; }
    @media (max-width: 480px) { iframe { inset: 0; width: 100%; height: 100dvh; border-radius: 0; z-index: 2147483001; } }
  `);
  root.adoptedStyleSheets = [sheet];

  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.append(path);
  const button = document.createElement("button");
  button.ariaLabel = script.dataset.label || "Chat with us";
  if (script.dataset.color) button.style.background = script.dataset.color;
  button.append(svg);
  const frame = document.createElement("iframe");
  frame.title = button.ariaLabel;
  root.append(button);

  function setOpen(open) {
    if (open && !frame.src) {
      frame.src = chatUrl;
      root.append(frame);
    }
    frame.hidden = !open;
    button.ariaExpanded = open;
    path.setAttribute("d", open ? "M6 9l6 6 6-6" : "M4 20V8a4 4 0 0 1 4-4h8a4 4 0 0 1 4 4v5a4 4 0 0 1-4 4H8z");
    if (host.isConnected) (open ? frame : button).focus();
  }

  // The frame may have no cookies or storage of its own, so its visitor token is kept here.
  function storage(use) {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  }

  addEventListener("message", ({ source, origin, data }) => {
    if (source !== frame.contentWindow || origin !== chatUrl.origin) return;
    if (data.ready)
      source.postMessage({ state: storage((kept) => JSON.parse(kept.getItem(storageKey))) ?? {} }, origin);
    if (data.state) storage((kept) => kept.setItem(storageKey, JSON.stringify(data.state)));
    if (data.close) setOpen(false);
  });
  button.addEventListener("click", () => setOpen(frame.hidden));
  setOpen(false);
  if (document.body) document.body.append(host);
  else addEventListener("DOMContentLoaded", () => document.body.append(host));
})();
