// What is around every page, and what stands in for one.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { link } from "../route.js";
import { empty, heading, mono, notice, prose } from "./parts.js";

const SECTIONS = [
  ["", "Overview", "overview"],
  ["tasks", "Tasks", "tasks"],
  ["changes", "Changes", "changes"],
  ["workflows", "Workflows", "workflows"],
  ["lanes", "Lanes", "lanes"],
];

export const mark = (size) => h("img", { src: "/console/assets/mark.svg", alt: "", width: size, height: size });

function tool(action, picture, label) {
  return h("button.plain", { type: "button", "data-action": action, "aria-label": label, title: label }, icon(picture));
}

export function frame({ about, outage }, route, content) {
  const theme = document.documentElement.dataset.theme;
  const sections = SECTIONS.filter(([path]) => path !== "lanes" || !about?.owner);
  return h("div.frame", { "data-key": "frame" },
    h("button.skip", { type: "button", "data-action": "skip" }, "Skip to the content"),
    h("header.side", {},
      h("a.brand", { href: link("") }, mark(26), "MELRA"),
      h("div.place", { title: about?.workspace },
        h("bdi", {}, about?.workspace.split("/").at(-1)),
        h("span", {}, about && (about.owner ? `Only the work of ${about.owner}` : `${about.mode} mode`))),
      h("nav.sections", { "aria-label": "Sections" }, sections.map(([path, name, picture]) =>
        h("a", { href: link(path), "aria-current": path === route.section && "page" }, icon(picture), name))),
      h("div.side-foot", {},
        h("span.live", { "data-tone": outage ? "bad" : "good" }, outage ? "Offline" : "Live"),
        tool("theme", theme, `Theme: ${theme}`),
        tool("signOut", "leave", "Sign out"))),
    h("main", {},
      h("div.alerts", { role: "alert" }, outage && notice("bad", "alert", "This page may be out of date",
        [prose(outage.message), " The page keeps trying."])),
      h("div.page", { "data-key": route.path || "overview" }, content)));
}

export const loading = () => h("div.loading", { role: "status" }, icon("spinner"), "Loading");

export function fault(error) {
  const code = error.code ?? "console_fault";
  return h("div.card", {}, empty("alert", code.endsWith("not_found") ? "Nothing is here" : "This cannot be shown",
    prose(error.message), mono(code),
    h("button.button", { type: "button", "data-action": "retry" }, "Try again")));
}

export const failure = (error, title = "Not found") => [heading(title), fault(error)];
