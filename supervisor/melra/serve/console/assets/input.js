// All that the reader can do. Elements carry no handlers, so that any of them can be replaced.

import { keep } from "./kept.js";
import { here, link } from "./route.js";

const TYPING_MS = 150;
const COPIED_MS = 1500;
const THEMES = { system: "light", light: "dark", dark: "system" };

const say = (text) => (document.getElementById("spoken").textContent = text);

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.dataset.copied = "";
    setTimeout(() => delete button.dataset.copied, COPIED_MS);
    say("Copied");
  } catch {
    getSelection().selectAllChildren(code);
    say("Selected. Copy it with your keyboard.");
  }
}

function nextTheme() {
  const { dataset } = document.documentElement;
  keep("theme", (dataset.theme = THEMES[dataset.theme] ?? "system"));
}

/** Moves among the links of a list, or the nodes of a graph. */
function step(by) {
  const stops = [...document.querySelectorAll("main [data-stop]")];
  const at = stops.indexOf(document.activeElement);
  stops[at < 0 ? 0 : at + by]?.focus();
}

export function listen({ draw, load, signIn, signOut }) {
  let typing;
  const filter = (field) => {
    // Half a date is no filter yet.
    if (field.validity.badInput) return;
    const isTime = field.type === "datetime-local" && field.value;
    const value = isTime ? new Date(field.value).toISOString() : field.value;
    history.replaceState(null, "", here({ [field.name]: value, before: "", from: "" }));
    load();
  };
  const actions = {
    copy,
    signOut,
    retry: load,
    skip: () => document.querySelector("h1").focus(),
    theme: () => (nextTheme(), draw()),
  };
  const search = async () => {
    if (!document.querySelector("input[type=search]")) {
      history.pushState(null, "", link("tasks"));
      await load();
    }
    document.querySelector("input[type=search]")?.select();
    document.querySelector("input[type=search]")?.focus();
  };
  const keys = new Map([["/", search], ["j", () => step(1)], ["k", () => step(-1)]]);

  document.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (button) actions[button.dataset.action](button);
    // A pager is at the foot of its page, and the next page is read from the top.
    if (target.closest(".pager a")) document.querySelector("[data-top]")?.scrollIntoView();
  });
  document.addEventListener("input", ({ target }) => {
    clearTimeout(typing);
    if (target.matches("[data-filter]")) typing = setTimeout(() => target.isConnected && filter(target), TYPING_MS);
  });
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    signIn(document.getElementById("token").value.trim());
  });
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isSearch = event.target.matches("input[type=search]");
    if (isSearch && event.key === "ArrowDown") step(1);
    else if (!event.target.matches("input, select") && keys.has(event.key)) keys.get(event.key)();
    else return;
    event.preventDefault();
  });
}
