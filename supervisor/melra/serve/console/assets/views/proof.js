// What holds a task to account: its evidence, its footprint and its signed record.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { bytes, number, sentence } from "../words.js";
import { card, chips, facts, mono, tag } from "./parts.js";

// Each has its rank, and what it rests on.
const STRENGTHS = {
  execution: [1, "The effect's own word"],
  state: [2, "A second look, from a read-only sandbox"],
  independent: [3, "A second request"],
  attested: [0, "An operator's word"],
};

function finding(item) {
  const [verdict, tone, picture] = item.inconclusive ? ["Inconclusive", "warn", "question"]
    : item.passed ? ["Holds", "good", "check"] : ["Fails", "bad", "cross"];
  const [rank, meaning] = STRENGTHS[item.strength];
  return h("li", {},
    h("span.verdict", { "data-tone": tone }, icon(picture), h("span.offscreen", {}, verdict)),
    h("div", {}, h("bdi", {}, item.summary), h("span.small", {}, mono(item.source ?? item.type), ` · ${meaning}`)),
    h("span.strength", {},
      rank > 0 && h("span.meter", {}, [1, 2, 3].map((step) => h("i", { "data-on": step <= rank }))),
      sentence(item.strength)));
}

export function evidence({ record }) {
  return record.evidence?.length > 0 && card("Evidence", h("ul.evidence", {}, record.evidence.map(finding)));
}

const paths = (listed) => (listed?.length === 1 && listed[0] === "." ? "The whole workspace" : chips(listed));

export function footprint({ footprint: may, record, status }) {
  if (!may || status === "policy_blocked") return null;
  const { sandbox, network, spend } = record;
  const traffic = (each) => `${each.host}: ${bytes(each.sentBytes)} out, ${bytes(each.receivedBytes)} in`;
  const isOnRealDisplay = may.display && may.display !== "private";
  const isOffline = !(may.ports || may.published || may.domains || may.origins || may.unconfined || isOnRealDisplay);
  return card("Footprint", facts([
    ["Sandbox", may.unconfined ? tag("None, so nothing holds it to this", "bad") : sandbox?.backend],
    ["Not enforced", chips(sandbox?.unenforced)],
    ["May read", paths(may.read)],
    ["May change", paths(may.write) || (!may.direct?.length && !isOnRealDisplay && "No file")],
    ["Writes directly", paths(may.direct)],
    ["Scratch", chips(may.scratch ?? record.scratch)],
    ["Lane's scopes", chips(may.lane?.writable)],
    ["Sees hidden", chips(may.reveal)],
    ["May reach", chips(may.hosts) || (isOffline && "No network")],
    ["Loads from", chips(may.domains)],
    ["Acts on", chips(may.origins)],
    ["Display", isOnRealDisplay ? tag(`${may.display}, a real one`, "warn") : may.display],
    ["Ports", chips([...(may.ports ?? []), ...(may.published ?? [])])],
    ["Credentials", chips(may.credentials)],
    ["Agents", chips(may.mesh)],
    ["Checks with", chips(may.checks?.requests)],
    ["Traffic", chips(network?.hosts?.map(traffic))],
    ["Refused", chips(network?.refused?.map((each) => `${each.host}: ${each.code}`))],
    ["Spend", spend && `${number(spend.amount)} minor units of ${spend.currency}, at ${spend.provider}`],
  ]), "All that it may touch");
}

function seal(tone, picture, title, detail) {
  return h("div.seal", { "data-tone": tone }, icon(picture),
    h("div", {}, h("strong", {}, title), h("span.small", {}, detail)));
}

export function receipt({ signature, record }) {
  if (!signature) return card("Receipt", seal("idle", "dashed", "No receipt", "One is signed when an effect ends."));
  if (!signature.valid) return card("Receipt", seal("bad", "forged", "Signature check failed", mono(signature.error)));
  return card(record.type === "denial" ? "Record of the denial" : "Receipt", [
    seal("good", "signed", "Signature verified", "Checked just now, with its link in the chain"),
    facts([
      ["Entry", number(signature.sequence)],
      ["Ed25519 key", mono(signature.keyId)],
      ["Guarantee", record.executionGuarantee && sentence(record.executionGuarantee).replaceAll("-", " ")],
      ["Recovered", record.recovered && "After a crash"],
    ]),
  ]);
}
