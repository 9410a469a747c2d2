// The mesh: each agent's lane, and whom it waits for.

import { read } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../words.js";
import { failure } from "./frame.js";
import { badge, card, chips, command, empty, facts, heading, mono, tag, when } from "./parts.js";

const WAITS_FOR = {
  operator: ["Waits for your approval", "warn"],
  person: ["Waits for you", "warn"],
  coordinator: ["Waits for its coordinator", "idle"],
  agent: ["Waits for the agent", "busy"],
  mesh: ["Waits for the mesh", "busy"],
};

function lane(each) {
  const [title, tone] = WAITS_FOR[each.waitingFor];
  return h("section.card.lane", { "data-key": each.agentName },
    h("header", {}, h("h2", {}, each.agentName), h("div.aside", {}, badge(each.status))),
    facts([
      ["Purpose", h("bdi", {}, each.purpose)],
      ["Role", [`${sentence(each.leaseType)}, `, mono(each.agentKind)]],
      ["Limits", each.enforced ? tag("Enforced by a jail", "good") : tag("Not enforced", "warn")],
      ["Branch", each.branch && mono(each.branch)],
      ["Owns", chips(each.ownedScopes)],
      ["Ticket", each.ticketRef],
      ["Controller", mono(each.controllerId)],
      ["Handed work", when(each.handedAt)],
    ]),
    h("div.waits", { "data-tone": tone }, h("strong", {}, title),
      each.waitingFor === "operator" ? command(each.to) : h("span", {}, each.to[0].toUpperCase(), each.to.slice(1))));
}

function controller(each) {
  const lease = each.expired ? tag("Its lease has expired", "bad") : ["Renewed ", when(each.renewedAt)];
  return [mono(each.controllerId), [lease, ", for ", h("bdi", {}, each.authorityRef)]];
}

export const lanes = {
  title: "Lanes",
  // A pane changes with no word from the store.
  everyMs: 3000,
  load: () => read("lanes"),
  show: (data, _route, error) => (error ? failure(error, "Lanes") : [
    heading("Lanes", { below: "The agents that a coordinator directs, in every workspace of this home." }),
    data.lanes.length ? h("div.lanes", {}, data.lanes.map(lane)) : h("div.card", {}, empty("lanes", "No agent is leased",
      "Give a coordinating agent the mesh, and the agents that it starts show here.",
      command("claude mcp add mesh -- melra mesh serve"))),
    data.controllers.length > 0 && card("Controllers", facts(data.controllers.map(controller))),
  ]),
};
