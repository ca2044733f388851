export const byId = (id) => document.getElementById(id);

/** Builds an element. Children that are strings become text, never markup. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value) element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

/** Has a screen reader say something once, since it cannot follow text that streams in. */
export function announce(text) {
  byId("announcer").textContent = text;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A line drawing on a 24 by 24 grid. */
export function icon(outline) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries({ class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" })) {
    svg.setAttribute(name, value);
  }
  path.setAttribute("d", outline);
  svg.append(path);
  return svg;
}

/** Says what went wrong, with a button if there is something to do about it. */
export function failureView(message, action, label = "Try again") {
  const button = action && h("button", { class: "button", click: action }, label);
  return h("div", { class: "failure" }, h("p", { class: "problem", role: "alert" }, message), button);
}

/** Resolves to whether the person pressed the button named `action`. */
export function confirmed(title, text, action) {
  const form = h(
    "form",
    { method: "dialog" },
    h("button", { class: "button" }, "Cancel"),
    h("button", { class: "button danger", value: "yes" }, action),
  );
  const dialog = h("dialog", { class: "card panel", "aria-label": title }, h("h2", {}, title), h("p", {}, text), form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
