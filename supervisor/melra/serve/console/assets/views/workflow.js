// One run as a graph, with the node that is chosen below it.

import { read } from "../api.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { NODE, layout } from "../layout.js";
import { here } from "../route.js";
import { counted, moment, number, sentence, short, statusOf } from "../words.js";
import { failure } from "./frame.js";
import {
  badge, card, chips, commands, crumbs, facts, heading, mono, notice, prose, taskRows, waitingRows,
} from "./parts.js";
import { progress } from "./workflows.js";

const KINDS = { bounded_loop: "Loop", human_input: "Question", operation: "Step", compensation: "Undo" };
// Past this, only the chosen node's edges are drawn: the rest would be a blur, and slow to paint.
const MAX_EDGES = 3000;

const kindOf = (node) => KINDS[node.type] ?? sentence(node.type);

function box({ node, x, y }, chosen) {
  const { name, tone, icon: picture } = statusOf(node.status);
  const caption = node.type === "operation" || tone === "warn" ? name : `${kindOf(node)} · ${name}`;
  const style = { left: `${x}px`, top: `${y}px`, width: `${NODE.width}px`, height: `${NODE.height}px` };
  return h("a.node", {
    href: here({ node: node.id }), style, title: node.id, "aria-current": node.id === chosen && "true",
    "data-key": node.id, "data-tone": tone, "data-status": node.status, "data-stop": true,
  }, icon(picture), h("span", {}, h("strong", {}, node.id), h("span", {}, caption)));
}

function graph(nodes, chosen) {
  const { places, edges, width, height } = layout(nodes);
  const isChosen = (edge) => edge.from === chosen || edge.to === chosen;
  const drawn = edges.length > MAX_EDGES ? edges.filter(isChosen) : edges;
  const lines = (name, isOne) => h(`path.${name}`, { d: drawn.filter(isOne).map((edge) => edge.path).join("") });
  return [
    h("div.graph", { role: "group", "aria-label": "The nodes, in the order in which they can run" },
      h("div.canvas", { style: { width: `${width}px`, height: `${height}px` } },
        h("svg", { width, height, "aria-hidden": "true" },
          lines("edge", (edge) => !edge.isUndo),
          lines("edge.edge-undo", (edge) => edge.isUndo),
          lines("edge.edge-chosen", (edge) => isChosen(edge) && !edge.isUndo)),
        places.map((place) => box(place, chosen)))),
    drawn !== edges && h("footer", {}, `Of ${number(edges.length)} edges, only the chosen node's are drawn.`),
  ];
}

function details(node, steps) {
  const others = (ids) => ids.length > 0
    && h("ul.chips", {}, ids.map((id) => h("li", {}, h("a", { href: here({ node: id }) }, mono(id)))));
  return card(`Node ${node.id}`, [
    facts([
      ["Kind", kindOf(node)],
      ["Waits for", others(node.after)],
      ["Undoes", others(node.undoes ? [node.undoes] : [])],
      ["Rounds", node.iterations],
      ["Answer", node.input && h("bdi", {}, node.input)],
      ["Error", node.error && mono(node.error)],
      ["Why", node.advice && [prose(node.advice.cause), " ", prose(node.advice.fix)]],
      ["Tasks", node.steps > steps.length && `The last ${steps.length} of ${counted(node.steps, "task")}`],
    ]),
    steps.length > 0 && taskRows(steps),
  ], badge(node.status));
}

function question(node) {
  return node.commands && notice("warn", "question", `${node.id} waits for your answer`,
    h("bdi", {}, node.prompt), chips(node.choices), commands(node.commands));
}

export const workflow = {
  title: "Workflow",
  titleOf: (run) => run.name,
  load: ({ id, query }) => read(`workflows/${encodeURIComponent(id)}`, { node: query.node }),
  show(run, { query }, error) {
    if (error) return failure(error, "Workflow");
    const chosen = run.nodes.find((node) => node.id === query.node);
    return [
      heading(h("bdi", {}, run.name), {
        above: crumbs("Workflows", "workflows", short(run.id)),
        beside: badge(run.status),
        below: run.description && h("bdi", {}, run.description),
      }),
      run.error && notice("bad", "alert", "The run met an error", mono(run.error)),
      card("Graph", graph(run.nodes, query.node), progress(run.counts)),
      chosen && details(chosen, run.steps),
      run.nodes.map(question),
      run.waiting.length > 0 && card("Needs you", waitingRows(run.waiting), "Decide in your terminal"),
      card("Run", facts([
        ["Workflow", [mono(run.definitionId), `, version ${run.definitionVersion}`]],
        ["Owner", mono(run.owner)],
        ["Planned", moment(run.createdAt)],
        ["Last changed", moment(run.updatedAt)],
        ["Id", mono(run.id)],
      ])),
    ];
  },
};
