// One task: what was asked, what was decided, what it changed, and the proof.

import { read } from "../api.js";
import { h } from "../dom.js";
import { link } from "../route.js";
import { length, moment, sentence, short, statusOf } from "../words.js";
import { fileList, tally } from "./diff.js";
import { failure, fault } from "./frame.js";
import { badge, card, commands, crumbs, facts, heading, mono, notice, prose, tag, when } from "./parts.js";
import { evidence, footprint, receipt } from "./proof.js";

const OUTCOMES = { allow: ["Allowed", "good"], confirm: ["Asks a person", "warn"], deny: ["Denied", "deny"] };
const RISKS = { low: "idle", medium: "idle", high: "warn", critical: "bad" };
const CHANNELS = {
  in_band: "with the phrase, through the agent",
  out_of_band: "at the command line",
  elicitation: "in the client's dialog",
  standing: "by a standing approval",
};
const BOUNDARIES = { jail: "In a jail", user: "As another user", container: "In another container" };
const CHANGES = { proposed: "Proposed change", held: "Held changes" };
const STREAMS = { stdout: "Standard output", stderr: "Standard error" };
const WITHHELD = {
  gone: "It went to the agent and was not kept, since output can hold secrets. "
    + "MELRA keeps it only for a workflow's step, for held changes, and when the agent did not wait for it.",
  hidden: "This command could read paths that are hidden from agents, so its output is not shown here.",
};

function standing(task) {
  const { tone, icon, name } = statusOf(task.waiting ?? task.status);
  const advice = task.advice && [prose(task.advice.cause), " ", prose(task.advice.fix)];
  if (task.waiting === "approved") return notice(tone, icon, name, "It runs when its agent next executes it.");
  if (task.waiting) return notice(tone, icon, name, "Nobody decided in time. Its agent can ask again.");
  if (task.expiresAt) {
    const why = task.hold ? "It has run, and its changes are held back." : "Nothing has run.";
    return notice(tone, icon, "This waits for your decision",
      [why, " The question lapses ", when(task.expiresAt), "."], commands(task.commands));
  }
  return (advice || task.error || task.commands)
    && notice(tone, icon, name, advice, task.error && mono(task.error), commands(task.commands));
}

function decision({ policyDecision: decided, approvedBy, hold, mode }) {
  return facts([
    ["Policy", tag(...OUTCOMES[decided.outcome])],
    ["Reason", mono(decided.reason)],
    ["Effect", [sentence(decided.effect), " ", tag(`${decided.risk} risk`, RISKS[decided.risk])]],
    ["Traits", decided.traits.join(", ")],
    ["Held for", hold && mono(hold.reason)],
    ["Approved", approvedBy && [mono(approvedBy.approver), `, ${CHANNELS[approvedBy.channel]}`]],
    ["Mode", sentence(mode)],
  ]);
}

function origin(task) {
  const { step, record, startedAt } = task;
  const took = startedAt && record.receiptId && length(Date.parse(task.updatedAt) - Date.parse(startedAt));
  return facts([
    ["Owner", h("a", { href: link("tasks", { owner: task.owner }) }, mono(task.owner))],
    ["Claims to be", record.principal && mono(record.principal)],
    ["Agent runs", BOUNDARIES[task.boundary] ?? "With no known boundary"],
    ["Workflow", step && h("a", { href: link(`workflows/${step.runId}`, { node: step.nodeId }) }, step.nodeId)],
    ["Asked", moment(task.createdAt)],
    ["Took", took],
    ["Id", mono(task.id)],
  ]);
}

function changed(task, changes, query) {
  if (changes instanceof Error) return fault(changes);
  const isWorthShowing = changes.files.length || changes.ofGit || changes.expired || changes.wroteDirectly;
  const undo = task.record.undoable && changes.state === "applied" && [`melra undo ${short(task.id)}`];
  return isWorthShowing > 0 && h("section.changed", { "data-key": "changed", "data-top": true },
    h("header", {}, h("h2", {}, CHANGES[changes.state] ?? "Changes"), tally(changes.kinds), commands(undo)),
    fileList(changes, query, `melra ${changes.state === "proposed" ? "approve" : "diff"} ${short(task.id)}`));
}

function output({ printed }) {
  if (!printed) return null;
  const { withheld, streams } = printed;
  if (!streams?.length) return card("Output", h("p.remark", {}, WITHHELD[withheld] ?? "It printed nothing."));
  return card("Output", streams.map(({ name, text: content, isCut }) => [
    h("p.remark", {}, STREAMS[name], isCut && ", of which this is the end"),
    h("pre", { tabindex: "0" }, content),
  ]), "With credentials taken out");
}

function text(title, content, open = false) {
  return content && h("details.card", { "data-key": title, open },
    h("summary", {}, h("h2", {}, title), h("span.aside", {}, "As stored, which is redacted")),
    h("pre", { tabindex: "0" }, content));
}

export const task = {
  title: "Task",
  titleOf: ([data]) => `Task ${short(data.id)}`,
  load({ id, query }) {
    const path = `tasks/${encodeURIComponent(id)}`;
    return Promise.all([read(path), read(`${path}/changes`, query).catch((error) => error)]);
  },
  show(both, { query }, error) {
    if (error) return failure(error, "Task");
    const [data, changes] = both;
    return [
      heading(h("bdi", {}, data.goal ?? data.capability), {
        above: crumbs("Tasks", "tasks", short(data.id)),
        beside: badge(data.waiting ?? data.status),
      }),
      h("div.subject", {}, h("span.capability", {}, data.capability), mono(data.subject)),
      data.signature?.valid === false && notice("bad", "forged", "Do not rely on this page",
        prose(data.signature.detail), commands(["melra verify"])),
      standing(data),
      h("div.columns", { "data-key": "columns" },
        h("div.stack", {}, evidence(data), output(data), changed(data, changes, query), footprint(data),
          text("Request", data.request, data.status === "policy_blocked"), text("Result", data.output)),
        h("div.stack", {}, receipt(data), card("Decision", decision(data)), card("Origin", origin(data)))),
    ];
  },
};
