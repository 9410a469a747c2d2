// All that tasks changed in a span of time, as one diff.

import { read } from "../api.js";
import { h } from "../dom.js";
import { here } from "../route.js";
import { counted, sum } from "../words.js";
import { fileList, tally } from "./diff.js";
import { fault } from "./frame.js";
import { commands, empty, heading, searchField, tabs } from "./parts.js";

const SPANS = { "1h": "1 hour", "8h": "8 hours", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };
const USUAL = "24h";

function timeField(name, label, stamp) {
  const at = /^\d{4}-/.test(stamp) ? new Date(stamp) : NaN;
  const local = !isNaN(at) && new Date(at - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  return h("label.time", {}, label, h("input", { type: "datetime-local", name, value: local, "data-filter": true }));
}

function filters(query) {
  const since = query.since ?? USUAL;
  const isPreset = Object.hasOwn(SPANS, since) && !query.until;
  const presets = Object.entries(SPANS).map(([span, name]) =>
    [name, here({ since: span, until: "", from: "" }), isPreset && since === span]);
  const midnight = new Date(new Date().setHours(0, 0, 0, 0)).toISOString();
  return h("div.filters", { "data-key": "filters", "data-top": true, role: "search" },
    searchField("path", query.path, "Filter by path"),
    tabs("Span of time", [...presets, ["Custom", here({ since: midnight, until: "", from: "" }), !isPreset]]),
    !isPreset && h("div.times", {}, timeField("since", "From", query.since), timeField("until", "To", query.until)));
}

function review(data, query) {
  // The address may be anyone's, so only what the supervisor made of it goes into a command.
  const since = query.since ?? USUAL;
  const span = `--since ${Object.hasOwn(SPANS, since) ? since : data.since}${query.until ? ` --until ${data.until}` : ""}`;
  const files = sum(data.kinds);
  const nothing = query.path && files ? empty("search", "No changed path matches")
    : empty("changes", "No file was changed in this time", "Take a longer span to see earlier work.");
  return [
    files > 0 && h("div.review", { "data-key": "review" },
      h("h2", {}, `${counted(files, "path")} changed by ${counted(data.tasks, "task")}`),
      tally(data.kinds), commands([`melra undo ${span}`])),
    data.matching === 0 && h("div.card", { "data-key": "nothing" }, nothing),
    fileList(data, query, `melra diff ${span}`, { withTasks: true }),
  ];
}

export const changes = {
  title: "Changes",
  load: ({ query }) => read("changes", query),
  show: (data, { query }, error) => [
    heading("Changes", { below: "Each file as it was before the first task that changed it, and after the last." }),
    filters(query),
    error ? fault(error) : review(data, query),
  ],
};
