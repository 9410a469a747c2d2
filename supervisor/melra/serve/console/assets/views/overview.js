// What waits for a person, and how the work has gone.

import { read } from "../api.js";
import { h } from "../dom.js";
import { link } from "../route.js";
import { GROUPS, counted, number, sentence, sum } from "../words.js";
import { failure } from "./frame.js";
import {
  badge, card, command, commands, empty, facts, heading, indexing, mono, notice, prose, tag, taskRows, waitingRows,
} from "./parts.js";

const LISTED = 6;

function tiles(data, waiting) {
  const tile = (name, count, tone, href, note) => h("a.tile", { href, "data-tone": tone },
    h("span.tile-name", {}, name), h("strong", {}, number(count)), h("span.tile-note", {}, note));
  const of = (status, note) =>
    tile(GROUPS[status].name, data.counts[status], GROUPS[status].tone, link("tasks", { status }), note);
  return h("div.tiles", { "data-key": "tiles" },
    of("verified", `of ${counted(sum(data.counts), "task")}`),
    tile("Needs you", waiting, "warn", link("tasks", { status: "waiting" }), "to decide or answer"),
    of("failed", "or not verified"),
    of("blocked", "by policy"));
}

function activity(hours) {
  const most = Math.max(...hours.map((each) => sum(each.counts)));
  const clock = (hour) => new Date(hour).toLocaleTimeString([], { timeStyle: "short" });
  const totals = Object.keys(GROUPS).map((group) => [group, sum(hours.map((each) => each.counts[group]))]);
  const chart = h("div.chart", {},
    h("div.bars", { role: "img", "aria-label": "Tasks by the hour" },
      hours.map(({ hour, counts }) => h("div.bar", { title: `${clock(hour)}: ${counted(sum(counts), "task")}` },
        Object.entries(GROUPS).map(([group, { tone }]) => counts[group] > 0
          && h("span", { "data-tone": tone, style: { height: `${(100 * counts[group]) / most}%` } }))))),
    h("div.axis", { "aria-hidden": "true" }, [0, 6, 12, 18].map((at) => h("span", {}, clock(hours[at].hour)))),
    h("ul.legend", {}, totals.map(([group, total]) => total > 0
      && h("li", { "data-tone": GROUPS[group].tone }, GROUPS[group].name, h("b", {}, number(total))))));
  return card("Last 24 hours", chart, most > 0 && `Up to ${counted(most, "task")} an hour`);
}

function questionRows(questions) {
  return h("ul.rows", {}, questions.map((each) => h("li.row", { "data-key": `${each.runId} ${each.nodeId}` },
    h("span.row-status", {}, badge("awaiting_input")),
    h("a.row-main", { href: link(`workflows/${each.runId}`, { node: each.nodeId }), "data-stop": true },
      h("bdi.row-title", {}, each.prompt),
      h("span.row-detail", {}, h("span.capability", {}, "workflow"), mono(each.workflow))),
    commands(each.commands))));
}

function warnings({ chain, isUnguarded, policyProblem }) {
  return [
    chain.error && notice("bad", "forged", "The chain of receipts is damaged", prose(chain.detail)),
    isUnguarded && notice("bad", "alert", "Nothing is guarded", "Policy allows every effect, and asks about none."),
    policyProblem && notice("warn", "alert", "The policy file did not load",
      [mono(policyProblem), " The one before it is still in force."]),
  ];
}

function supervisor(data) {
  return facts([
    ["Workspace", mono(data.workspace)],
    ["Mode", sentence(data.mode)],
    ["Policy", [mono(data.preset), " preset"]],
    ["Sandbox", data.sandbox === "none" ? tag("None", "bad") : data.sandbox],
    ["Chain", data.chain.error ? tag("Damaged", "bad") : `Signed head at entry ${number(data.chain.sequence)}`],
    ["Version", data.version],
  ]);
}

export const overview = {
  title: "Overview",
  load: () => read("overview"),
  show(data, _route, error) {
    if (error) return failure(error, "Overview");
    const { waiting, questions, latest } = data;
    const asking = waiting.length + questions.length;
    const more = waiting.length > LISTED || questions.length > LISTED;
    return [
      heading("Overview", { below: "What agents have done in this workspace, and what waits for you." }),
      warnings(data),
      data.indexing && indexing(),
      tiles(data, asking),
      asking > 0 && card("Needs you",
        [waiting.length > 0 && waitingRows(waiting.slice(0, LISTED)),
          questions.length > 0 && questionRows(questions.slice(0, LISTED))],
        more ? ["See them all with ", mono("melra approve")] : "Decide in your terminal"),
      h("div.split", { "data-key": "split" },
        activity(data.activity),
        card("Supervisor", supervisor(data))),
      card("Latest tasks",
        latest.length ? taskRows(latest) : empty("tasks", "No tasks yet",
          "Connect an agent, and each thing that it does shows here as it happens.", command("melra setup")),
        latest.length > 0 && h("a", { href: link("tasks") }, "All tasks")),
    ];
  },
};
