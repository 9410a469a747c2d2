// Places a workflow's nodes in columns, each to the right of all that it waits for.

export const NODE = { width: 176, height: 56 };
const GAP = { x: 60, y: 24 };
const MARGIN = 20;

const sourcesOf = (node) => (node.undoes ? [...node.after, node.undoes] : node.after);

function columnsOf(nodes) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const depths = new Map();
  const depthOf = (node) => {
    if (!depths.has(node)) {
      // An undo may point back at what waits for it, so a node is marked before it is followed.
      depths.set(node, 0);
      depths.set(node, Math.max(-1, ...sourcesOf(node).map((id) => depthOf(byId.get(id)))) + 1);
    }
    return depths.get(node);
  };
  const columns = [];
  for (const node of nodes) (columns[depthOf(node)] ??= []).push(node);
  return columns.filter(Boolean);
}

/** An edge that passes a column runs between its rows, and so behind no node. */
function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + NODE.width, from.y + NODE.height / 2, to.x, to.y + NODE.height / 2];
  const bend = (x, start, end) => `C${x + GAP.x / 2} ${start} ${x + GAP.x / 2} ${end} ${x + GAP.x} ${end}`;
  if (x2 - x1 === GAP.x) return `M${x1} ${y1}${bend(x1, y1, y2)}`;
  const lane = to.y + (y2 > y1 ? -GAP.y / 2 : NODE.height + GAP.y / 2);
  return `M${x1} ${y1}${bend(x1, y1, lane)}H${x2 - GAP.x}${bend(x2 - GAP.x, lane, y2)}`;
}

export function layout(nodes) {
  const places = new Map();
  const columns = columnsOf(nodes);
  let rows = 0;
  columns.forEach((column, index) => {
    // Level with what it waits for, if there is room, so that few edges cross.
    const wanted = column.map((node) => {
      const above = sourcesOf(node).map((id) => places.get(id)?.row ?? 0);
      return { node, row: above.length ? Math.min(...above) : 0 };
    });
    let free = 0;
    for (const { node, row: best } of wanted.sort((one, other) => one.row - other.row)) {
      const row = Math.max(free, best);
      places.set(node.id, { node, row, x: MARGIN + index * (NODE.width + GAP.x), y: MARGIN + row * (NODE.height + GAP.y) });
      free = row + 1;
    }
    rows = Math.max(rows, free);
  });
  const edges = nodes.flatMap((node) => sourcesOf(node).map((id) => (
    { from: id, to: node.id, isUndo: id === node.undoes, path: edge(places.get(id), places.get(node.id)) })));
  return {
    places: [...places.values()],
    edges,
    width: 2 * MARGIN + columns.length * (NODE.width + GAP.x) - GAP.x,
    height: 2 * MARGIN + rows * (NODE.height + GAP.y) - GAP.y,
  };
}
