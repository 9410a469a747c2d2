// Shows the page that the address names, and shows it again whenever the supervisor's state changes.

import { hasKey, read, signIn, signOut } from "./api.js";
import { spelt } from "./dom.js";
import { listen } from "./input.js";
import { morph } from "./morph.js";
import { current, takeCredential } from "./route.js";
import { changes } from "./views/changes.js";
import { failure, frame, loading } from "./views/frame.js";
import { lanes } from "./views/lanes.js";
import { overview } from "./views/overview.js";
import { signInPage } from "./views/sign-in.js";
import { task } from "./views/task.js";
import { tasks } from "./views/tasks.js";
import { workflow } from "./views/workflow.js";
import { workflows } from "./views/workflows.js";

const PULSE_MS = 1000;
const PULSE_PATIENCE_MS = 10_000;
const SLOW_MS = 300;
// Ages and expiries change with no word from the store.
const AGE_MS = 30_000;
// A page that is dear to make rests this many times as long as it took.
const REST = 4;

const missing = {
  title: "Not found",
  load: async () => null,
  show: () => failure({ code: "not_found", message: "There is nothing at this address." }),
};
// For each section, its list and its page of one.
const VIEWS = new Map([
  ["", [overview]],
  ["tasks", [tasks, task]],
  ["changes", [changes]],
  ["workflows", [workflows, workflow]],
  ["lanes", [lanes]],
]);

const app = document.getElementById("app");
const state = { about: null, outage: null, refusal: null, pulse: null, page: null, turn: 0 };

const viewOf = ({ section, id }) => VIEWS.get(section)?.[id ? 1 : 0] ?? missing;

/** A record that a view cannot make sense of spoils only its own page. */
function shown(view, { data, route, error }) {
  try {
    return view.show(data, route, error);
  } catch (fault) {
    reportError(fault);
    return failure(fault, view.title);
  }
}

function draw() {
  const route = current();
  if (!hasKey()) {
    const isNew = !app.querySelector("#token");
    document.title = "Sign in · MELRA";
    morph(app, [signInPage(state.refusal)]);
    if (isNew) app.querySelector("#token").focus();
    return;
  }
  const page = state.page?.route.path === route.path ? state.page : null;
  const view = viewOf(route);
  const content = page ? shown(view, page) : loading();
  document.title = spelt(`${page?.data && view.titleOf ? view.titleOf(page.data) : view.title} · MELRA`);
  morph(app, [frame(state, route, content)]);
}

function leave(refusal) {
  signOut();
  Object.assign(state, { about: null, page: null, pulse: null, refusal, turn: state.turn + 1 });
  draw();
}

const ended = () => leave("The supervisor has restarted, so this browser has been signed out.");

async function load() {
  if (!hasKey()) return draw();
  const turn = ++state.turn;
  const route = current();
  const view = viewOf(route);
  const began = performance.now();
  const slow = setTimeout(draw, SLOW_MS);
  const page = { route, data: null, error: null };
  try {
    state.about ??= await read("about");
    page.data = await view.load(route);
  } catch (error) {
    page.error = error;
  }
  clearTimeout(slow);
  if (turn !== state.turn) return;
  if (page.error?.code === "unauthorized") return ended();
  const isSamePage = state.page?.route.path === route.path;
  if (page.error?.code === "unreachable") {
    Object.assign(state, { outage: page.error, pulse: null });
    if (isSamePage) return draw();
  }
  const hasMoved = state.page && !isSamePage;
  state.page = page;
  draw();
  const now = performance.now();
  Object.assign(page, { restsUntil: now + REST * (now - began), agesAt: now + (view.everyMs ?? AGE_MS) });
  if (hasMoved) {
    scrollTo(0, 0);
    app.querySelector("h1")?.focus({ preventScroll: true });
  }
}

async function feel() {
  const { page, outage } = state;
  try {
    const pulse = await read("pulse", {}, PULSE_PATIENCE_MS);
    state.outage = null;
    const now = performance.now();
    const isDue = pulse.state !== state.pulse || now > page?.agesAt;
    if (outage || (isDue && !(now < page?.restsUntil))) {
      state.pulse = pulse.state;
      await load();
    }
  } catch (error) {
    if (error.code === "unauthorized") return ended();
    state.outage = error;
    if (outage?.code !== error.code) draw();
  }
}

async function enter(credential) {
  try {
    await signIn(...credential);
    Object.assign(state, { about: null, refusal: null });
  } catch (error) {
    const isWrong = error.code === "unauthorized" && credential[0] === "Bearer";
    state.refusal = isWrong ? "That is not this supervisor's token." : error.message;
  }
}

async function arrive() {
  const credential = takeCredential();
  if (credential) await enter(credential);
  await load();
}

listen({ draw, load, signOut: () => leave(null), signIn: (token) => enter(["Bearer", token]).then(load) });
addEventListener("hashchange", arrive);
// Another tab has signed in or out.
addEventListener("storage", (event) => event.key === "melra.key" && (hasKey() ? load() : leave(null)));
await arrive();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, PULSE_MS));
  if (hasKey() && !document.hidden) await feel();
}
