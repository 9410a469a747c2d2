// Changed files, each with its diff.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { here, link } from "../route.js";
import { counted, number, sentence, short } from "../words.js";
import { mono, notice, pager, tag } from "./parts.js";

const TONES = { created: "good", modified: "busy", deleted: "bad", moved: "idle" };
const WITHHELD = {
  hidden: "This path is hidden from agents, so its content is not shown here.",
  large: "This file is too large to show here.",
  binary: "It is not text, or the journal has no copy of it.",
};
// A longer diff starts closed.
const OPEN_LINES = 150;

export function tally(kinds) {
  return h("ul.legend", {}, Object.entries(TONES).map(([kind, tone]) =>
    kinds[kind] > 0 && h("li", { "data-tone": tone }, sentence(kind), h("b", {}, number(kinds[kind])))));
}

function table(lines) {
  let old = 0, fresh = 0;
  return h("div.diff", {}, lines.map((line) => {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [old, fresh] = [Number(hunk[1]), Number(hunk[2])];
    if (hunk || line.startsWith("\\")) return h("div.line.line-note", {}, hunk ? line : line.slice(2));
    const sign = line[0];
    const numbers = { "data-old": sign !== "+" && old++, "data-new": sign !== "-" && fresh++ };
    return h("div.line", { "data-sign": sign },
      h("span.numbers", { ...numbers, "aria-hidden": "true" }), h("span.sign", {}, sign), mono(line.slice(1)));
  }));
}

function remarks(file, whole) {
  const [first, second] = file.modes ?? [];
  return [
    file.movedFrom && ["Moved from ", mono(file.movedFrom), "."],
    file.types?.some((type) => type !== "file") && `Type: ${file.types.join(", then ")}.`,
    second && `Its mode went from ${first} to ${second}.`,
    file.alsoByOthers && "Something other than MELRA also changed it meanwhile.",
    file.withheld && [WITHHELD[file.withheld], file.withheld !== "binary" && [" See ", mono(whole), "."]],
    file.isCut && ["This is only its start. See ", mono(whole), "."],
    file.diff === "" && !second && file.types?.[0] === "file" && "It is empty.",
  ].filter(Boolean);
}

function section(file, whole, withTasks) {
  const lines = file.diff ? file.diff.split("\n") : [];
  const authors = withTasks && ["By ", file.taskIds.map((id) => h("a", { href: link(`tasks/${id}`) }, mono(short(id))))];
  const notes = [...remarks(file, whole), authors].filter(Boolean);
  return h("details.card.file", { "data-key": file.path, open: lines.length <= OPEN_LINES || file.protected },
    h("summary", { "data-stop": true },
      h("code.path", {}, file.path),
      file.protected && h("span.tag", { "data-tone": "warn" }, icon("lock"), "Protected"),
      tag(sentence(file.kind), TONES[file.kind]),
      h("span.counts", {},
        file.added > 0 && h("span", { "data-tone": "good" }, `+${number(file.added)}`),
        file.removed > 0 && h("span", { "data-tone": "bad" }, `−${number(file.removed)}`))),
    lines.length > 0 && table(lines),
    notes.length > 0 && h("footer", {}, notes.map((each) => h("p", {}, each))));
}

/** `whole` is the command that shows all of it. */
export function fileList(changes, query, whole, { withTasks = false } = {}) {
  const { files, from, pageSize, matching, expired, wroteDirectly, inDoubt, ofGit } = changes;
  const gap = (count, title, why) => count > 0 && notice("warn", "alert", title, `${counted(count, "task")} ${why}`);
  return h("div.stack", { "data-key": "files" },
    gap(expired, "Some changes are no longer kept", "changed files that the journal has since dropped."),
    gap(wroteDirectly, "Some changes were not recorded", "wrote directly, which no diff shows."),
    gap(inDoubt, "Some changes may not have landed", "had not finished applying."),
    files.map((file) => section(file, whole, withTasks)),
    ofGit > 0 && !query.path && h("p.small", {}, `${counted(ofGit, "path")} of Git's objects, logs and index changed too.`),
    (from > 0 || matching > files.length) && pager(
      `Files ${number(Math.min(from + 1, matching))} to ${number(Math.min(from + pageSize, matching))} of ${number(matching)}`,
      ["Previous", from > 0 && here({ from: Math.max(0, from - pageSize) })],
      ["Next", from + pageSize < matching && here({ from: from + pageSize })]));
}
