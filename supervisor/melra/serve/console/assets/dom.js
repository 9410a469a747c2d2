// Builds elements. Every string becomes text, with what a screen would hide or obey spelt out.

const UNSEEN = /((?![\n\t\uFE0F])[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Cn}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
// Past this many in one text they are spelt without an element each.
const MAX_MARKED = 200;
const SVG_TAGS = new Set(["svg", "path"]);

const codeOf = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

export function spelt(text) {
  return text.split(UNSEEN).map((part, index) => (index % 2 ? `<${codeOf(part)}>` : part)).join("");
}

function append(element, child) {
  if (child === null || child === undefined || child === false || child === "") return;
  if (Array.isArray(child)) return child.forEach((each) => append(element, each));
  if (child instanceof Node) return element.append(child);
  const parts = String(child).split(UNSEEN);
  if (parts.length > 2 * MAX_MARKED) return element.append(spelt(String(child)));
  parts.forEach((part, index) => element.append(index % 2 ? h("span.unseen", {}, codeOf(part)) : part));
}

/** `h("a.row", { href }, ...children)`. A `style` is an object, since the policy forbids the attribute. */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (key === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else element.setAttribute(key, value === true ? "" : spelt(String(value)));
  }
  append(element, children);
  return element;
}
