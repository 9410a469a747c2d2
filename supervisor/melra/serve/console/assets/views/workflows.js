// The latest runs of workflows.

import { read } from "../api.js";
import { h } from "../dom.js";
import { link } from "../route.js";
import { counted, number, short, statusOf, sum } from "../words.js";
import { failure } from "./frame.js";
import { badge, command, empty, heading, mono, when } from "./parts.js";

const DONE = ["verified_complete", "skipped", "compensated"];
const TONES = ["good", "bad", "warn", "busy"];

export function progress(counts) {
  const total = sum(counts);
  const share = (tone) => sum(Object.keys(counts).filter((each) => statusOf(each).tone === tone).map((each) => counts[each]));
  return h("span.progress", {},
    h("span.track", {}, TONES.map((tone) => h("i", { "data-tone": tone, style: { width: `${(100 * share(tone)) / total}%` } }))),
    `${number(sum(DONE.map((status) => counts[status] ?? 0)))} of ${counted(total, "node")}`);
}

function row(run) {
  return h("li.row", { "data-key": run.id },
    h("span.row-status", {}, badge(run.status)),
    h("a.row-main", { href: link(`workflows/${run.id}`), "data-stop": true },
      h("bdi.row-title", {}, run.name),
      h("span.row-detail", {}, mono(`${run.definitionId} v${run.definitionVersion} · ${short(run.id)}`))),
    progress(run.counts),
    h("span.row-age", {}, when(run.updatedAt)));
}

export const workflows = {
  title: "Workflows",
  load: () => read("workflows"),
  show: (data, _route, error) => (error ? failure(error, "Workflows") : [
    heading("Workflows", { below: "Runs of several steps, each of which is a task." }),
    h("div.card", {}, data.runs.length ? h("ul.rows", {}, data.runs.map(row)) : empty("workflows", "No workflow has run",
      "Plan one, and watch it here as a graph.", command("melra workflow plan --definition FILE"))),
    data.hasMore && h("p.small", {}, "These are the latest. ", mono("melra workflow list"), " has more."),
  ]),
};
