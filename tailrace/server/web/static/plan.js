// The Plan view: the shared plan's operators as a graph, from the streams down to the queries.

import { byId, element, empty, shape, update } from "./dom.js";
import { Rates, bytes, counted, short } from "./numbers.js";
import { read } from "./server.js";

const MOST_OPERATORS = 150;
const OPERATOR = { width: 236, height: 86 };
const OUTPUT = { width: 190, height: 50 };
const [ratesIn, ratesOut] = [new Rates(), new Rates()];
let laidOut = { edges: null, graph: null };

export async function refresh() {
  const [operators, outputs] = await read(
    `SELECT *, count(*) OVER () AS total FROM tcq_operators ORDER BY queries DESC, id LIMIT ${MOST_OPERATORS}`,
    `SELECT operator, count(*) AS count, sum(count(*)) OVER () AS total,
       array_to_string((array_agg(CASE WHEN name = query THEN 'unnamed' ELSE name END ORDER BY id))[1:3], ', ') AS names
     FROM tcq_queries GROUP BY operator ORDER BY operator`,
  );
  ratesIn.note(operators.map((each) => [each.id, each.rows_in]));
  ratesOut.note(operators.map((each) => [each.id, each.rows_out]));
  const total = operators[0]?.total ?? 0;
  byId("plan-summary").textContent = !total ? "" :
    `${counted(outputs[0]?.total ?? 0, "query", "queries")} on ${counted(total, "operator")}.` +
    (total > operators.length ? ` Showing only the ${MOST_OPERATORS} most shared.` : "");
  const none = empty("The plan is empty", "Each query that starts is folded into one plan, which is drawn here.");
  update(byId("plan"), total ? drawn(operators, outputs) : none);
}

function drawn(operators, outputs) {
  const ids = new Set(operators.map((each) => each.id));
  const ends = outputs.filter((each) => ids.has(each.operator));
  const edges = operators.flatMap(({ id, inputs }) => (inputs.match(/\d+/g) ?? []).filter((from) => ids.has(from)).map((from) => [from, id]));
  edges.push(...ends.map(({ operator }) => [operator, `out ${operator}`]));
  const graph = layout([...[...ids].map((id) => [id, OPERATOR]), ...ends.map(({ operator }) => [`out ${operator}`, OUTPUT])], edges);
  const { width, height } = graph.graph();
  const arrow = shape("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
    shape("path", { d: "M0 0L8 4L0 8z" }));
  const lines = graph.edges().map((edge) => shape("path", { d: curve(graph, edge), "marker-end": "url(#arrow)" }));
  const boxes = [...operators.map((each) => [each.id, operatorBox(each)]), ...ends.map((each) => [`out ${each.operator}`, outputBox(each)])];
  boxes.sort(([a], [b]) => graph.node(a).y - graph.node(b).y || graph.node(a).x - graph.node(b).x);
  const placed = boxes.map(([id, box]) => {
    const node = graph.node(id);
    return sized(box, { left: node.x - node.width / 2, top: node.y - node.height / 2, width: node.width, height: node.height });
  });
  const picture = shape("svg", { width, height, "aria-hidden": true }, arrow, ...lines);
  return sized(element("div", { class: "graph" }, picture, ...placed), { width, height });
}

function layout(nodes, edges) {
  const key = JSON.stringify([nodes.map(([id]) => id), edges]);
  if (laidOut.edges !== key) {
    const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 24, ranksep: 38, marginx: 20, marginy: 20 });
    for (const [id, size] of nodes) graph.setNode(id, { ...size });
    for (const [from, to] of edges) graph.setEdge(from, to, {});
    dagre.layout(graph);
    laidOut = { edges: key, graph };
  }
  return laidOut.graph;
}

/** From the foot of one box to the head of the next, through the bends that keep it clear of others. */
function curve(graph, edge) {
  const [from, to] = [graph.node(edge.v), graph.node(edge.w)];
  const bends = graph.edge(edge).points.slice(1, -1);
  const points = [{ x: from.x, y: from.y + from.height / 2 }, ...(bends.length > 1 ? bends : []), { x: to.x, y: to.y - to.height / 2 }];
  return points.map(({ x, y }, index) => {
    const before = points[index - 1];
    return before ? `C${before.x} ${(before.y + y) / 2} ${x} ${(before.y + y) / 2} ${x} ${y}` : `M${x} ${y}`;
  }).join("");
}

function operatorBox({ id, kind, description, queries, state_bytes: state }) {
  const flow = `${short(ratesIn.now(id))} → ${short(ratesOut.now(id))} rows/s`;
  return element("div", { class: `operator ${queries > 1 ? "shared" : ""}`, title: description },
    element("div", { class: "head" }, element("b", {}, kind), element("span", {}, counted(queries, "query", "queries"))),
    element("div", { class: "what" }, description),
    element("div", { class: "foot" }, element("span", {}, flow), state > 0 ? element("span", {}, bytes(state)) : null));
}

function outputBox({ names, count }) {
  const text = count > 3 ? `${names} and ${count - 3} more` : names;
  return element("div", { class: "operator output", title: text }, element("b", { class: "what" }, text));
}

function sized(node, pixels) {
  for (const [name, value] of Object.entries(pixels)) node.style[name] = `${value}px`;
  return node;
}
