// Where a feature plugs into the page. Its script fills these in as it loads, and features.js imports it.

/** By the `type` of a message's part, or of a `render` event's payload: `(part) => Element`. */
export const partViews = {};

/** `{ [event name]: (data, answer) => void }`, called for the events of a running answer. See `Answer`. */
export const eventHandlers = [];

/** `({ element, turnId, conversationId, parts }) => Element | undefined`, put under each finished answer. */
export const answerFooters = [];

/**
 * What is sent with a message besides its text. Each method is optional.
 * - `mount({ form, input, buttons, tray })` adds controls: `buttons` is beside the text, and `tray` above it.
 * - `hasContent()` lets a message go without text.
 * - `async collect()` gives `{ body, parts }`: fields for POST /chat, and what to show in the question. It may throw.
 * - `clear()` is called once the agent has the message.
 */
export const composerExtensions = [];

/**
 * `{ path, title, icon, operator, offered(me), async show(container, { me, signal, rest }) }`. The page is at
 * `#/path/rest`, and is listed in the sidebar if `offered`. What `show` throws is shown with a way to try again.
 */
export const pages = [];

/** `(link, conversation) => void`, called for each entry of the sidebar with its item of GET /conversations. */
export const conversationMarkers = [];
