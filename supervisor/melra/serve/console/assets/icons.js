// Icons, each one stroke on a grid of 24.

import { h } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";
const SHIELD = "M12 3l7.5 3v5.5c0 4.5-3 8-7.5 9.5c-4.5-1.5-7.5-5-7.5-9.5V6z";
const PATHS = {
  overview: "M4 4h6v8H4zM14 4h6v4h-6zM14 12h6v8h-6zM4 16h6v4H4z",
  tasks: "M10 6h10M10 12h10M10 18h10M4 6h2M4 12h2M4 18h2",
  changes: "M6 3h8l5 5v13H6zM12.5 9v5M10 11.5h5M10 17h5",
  workflows: "M3 4h6v6H3zM15 14h6v6h-6zM9 7h5a4 4 0 0 1 4 4v3",
  lanes: "M4 4h4v16H4zM10 4h4v10h-4zM16 4h4v13h-4z",
  check: `${RING}M8.5 12.3l2.4 2.4l4.6-5`,
  cross: `${RING}M9.3 9.3l5.4 5.4M14.7 9.3l-5.4 5.4`,
  clock: `${RING}M12 7.5V12l3 2`,
  ban: `${RING}M5.7 5.7l12.6 12.6`,
  minus: `${RING}M8.5 12h7`,
  question: `${RING}M9.6 9.6a2.5 2.5 0 1 1 3.5 2.5c-.8.4-1.1.9-1.1 1.5M12 16.6v.1`,
  alert: `${RING}M12 7.5v5.5M12 16.4v.1`,
  dashed: "M10 3.2a9 9 0 0 1 4 0M14 20.8a9 9 0 0 1-4 0M3.2 14a9 9 0 0 1 0-4M20.8 10a9 9 0 0 1 0 4M5.6 5.6h.1M18.4 5.6h.1M5.6 18.4h.1M18.4 18.4h.1",
  spinner: "M12 3a9 9 0 1 0 9 9",
  undo: "M8 5L4 9l4 4M4 9h10a5 5 0 0 1 0 10h-4",
  signed: `${SHIELD}M8.8 12l2.3 2.3l4.2-4.6`,
  forged: `${SHIELD}M12 8v4.5M12 15.8v.1`,
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  search: "M11 4a7 7 0 1 0 0 14a7 7 0 0 0 0-14M16 16l4.5 4.5",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  chevron: "M9 6l6 6l-6 6",
  light: "M12 8a4 4 0 1 0 0 8a4 4 0 0 0 0-8M12 2.5v2M12 19.5v2M2.5 12h2M19.5 12h2M5.3 5.3l1.4 1.4M17.3 17.3l1.4 1.4M5.3 18.7l1.4-1.4M17.3 6.7l1.4-1.4",
  dark: "M20 14.5A8.5 8.5 0 0 1 9.5 4A8.5 8.5 0 1 0 20 14.5",
  system: "M3 5h18v11H3zM8 20h8M12 16v4",
  leave: "M10 4H5v16h5M15 8l4 4l-4 4M19 12H9",
};

export function icon(name) {
  return h(`svg.icon.icon-${name}`, { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}
