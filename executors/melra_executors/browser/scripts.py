"""The JavaScript that runs in pages. A page can tamper with all but the engines, and so lie about itself."""

from melra_executors.browser import hints

# Selector engines run in a world of their own, which no page can reach.
_ENGINE = "({{ query(root, body) {{ return this.queryAll(root, body)[0] }}, queryAll(root, body) {{ {} }} }})"
# What has no words to give it a size may lose that while it loads another picture.
_HAS_WORDS = (
    "root.textContent.trim() || root.isContentEditable"
    " || root.matches('input:not([type=image]), textarea, select')"
)
ENGINES = {
    # Only in a document of that origin, or in one with none, which its parent made.
    "melra-origin": _ENGINE.format("return [body, 'null'].includes(location.origin) ? [root] : []"),
    "melra-password": _ENGINE.format(
        "return location.origin === body && root instanceof HTMLInputElement && root.type === 'password'"
        " && !root.disabled && !root.readOnly ? [root] : []"
    ),
    "melra-focused": _ENGINE.format(
        "let found = document.activeElement;"
        " while (found?.shadowRoot?.activeElement) found = found.shadowRoot.activeElement;"
        " return [found ?? document.documentElement]"
    ),
    "melra-wordless": _ENGINE.format(f"return {_HAS_WORDS} ? [] : [root]"),
    # What is wordless counts twice, so that a count of one answers two questions in one round trip.
    "melra-weighed": _ENGINE.format(f"return {_HAS_WORDS} ? [root] : [root, document.documentElement]"),
    "melra-hovered": _ENGINE.format(
        "const box = root.getBoundingClientRect();"
        " return box.width && box.height && root.matches(':is(*):hover') ? [root] : []"
    ),
    "melra-hints": hints.ENGINE,
}

# The document and its open shadow trees, and how many elements they hold.
_ROOTS = """
  const roots = [document];
  let size = 0;
  for (const root of roots)
    for (const each of root.querySelectorAll('*')) {
      size++;
      if (each.shadowRoot) roots.push(each.shadowRoot);
    }
  const all = selector => roots.flatMap(root => [...root.querySelectorAll(selector)]);
"""

# A frame that has loaded nothing, such as a lazy one, has no scripts until its window is touched, and
# Playwright's snapshot would wait for them.
SURVEY = f"""() => {{ {_ROOTS}
  for (const each of all('iframe, frame').slice(0, 1000)) try {{ each.contentWindow.document }} catch {{}}
  const passwords = all('input[type=password]').slice(0, 100).map(each => each.value.slice(0, 100000));
  return {{born: performance.timeOrigin, title: document.title.slice(0, 100000), size, passwords}};
}}"""

VISIBLE_TEXT = f"""([most, withFields]) => {{ {_ROOTS}
  const inShadow = roots.slice(1).flatMap(root => [...root.childNodes]);
  const tops = [document.body ?? document.documentElement, ...inShadow];
  const isShown = each => each.checkVisibility() || getComputedStyle(each).display === 'contents'
    && isShown(each.parentElement ?? each.parentNode.host);
  const texts = tops.map(each =>
    each?.nodeType === Node.TEXT_NODE ? (isShown(each.parentNode.host) ? each.data : '')
    : each?.checkVisibility && isShown(each) ? each.innerText ?? each.textContent : '');
  if (withFields)
    for (const each of all('input:not([type=password], [type=hidden]), textarea'))
      texts.push(each.value, each.placeholder);
  return texts.join('\\n').slice(0, most);
}}"""

QUIET = f"""([quietMs, limitMs]) => new Promise(done => {{ {_ROOTS}
  const start = performance.now();
  let last = start;
  // These change with no mutation.
  const fields = all('input, textarea, select');
  const state = () => [document.activeElement, ...fields.flatMap(each => [each.value, each.checked])];
  const before = state();
  const observer = new MutationObserver(() => {{ last = performance.now() }});
  for (const root of roots)
    observer.observe(root, {{subtree: true, childList: true, attributes: true, characterData: true}});
  const check = () => {{
    const now = performance.now(), left = Math.min(last + quietMs, start + limitMs) - now;
    if (left > 0) return setTimeout(check, Math.ceil(left));
    observer.disconnect();
    const changed = last > start || state().some((each, at) => each !== before[at]);
    done({{quiet: now - last >= quietMs, changed}});
  }};
  check();
}})"""

CONTENT = """(element, most) => ({
  text: (element.type === 'password' ? '' : element.matches('input, textarea') ? element.value
    : element.innerText ?? element.textContent).slice(0, most),
  html: element.outerHTML.slice(0, most),
})"""

FIELD = """element => {
  const field = element.localName === 'label' && element.control || element;
  const value = field.isContentEditable ? field.innerText : String(field.value ?? '');
  return {
    kind: field.localName === 'input' ? field.type : field.isContentEditable ? 'editable' : field.localName,
    typable: field.isContentEditable || field.matches('input, textarea'),
    locked: field.matches(':disabled') || !!field.readOnly,
    multiple: !!field.multiple,
    checked: !!field.checked,
    connected: field.isConnected,
    value: value.slice(0, 1000000),
    options: [...field.options ?? []].slice(0, 10000).map(each => [each.value, each.label, each.selected]),
  };
}"""

# Not by the keyboard, whose keys go to whichever frame has the focus by then.
SET_PASSWORD = """(field, password) => {
  field.focus();
  Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, 'value').set.call(field, password);
  for (const name of ['input', 'change'])
    field.dispatchEvent(new Event(name, {bubbles: true, composed: true}));
}"""

CANDIDATE = """element => {
  let path = '';
  for (let each = element; each && path.length < 1500; each = each.parentElement ?? each.parentNode?.host) {
    const place = [...each.parentNode.children].indexOf(each) + 1;
    const alone = each.id && each.getRootNode() === document
      && document.querySelectorAll('#' + CSS.escape(each.id)).length === 1;
    const step = alone ? '#' + CSS.escape(each.id) : `${CSS.escape(each.localName)}:nth-child(${place})`;
    path = path ? `${step} > ${path}` : step;
    if (alone) break;
  }
  const around = element.closest('tr, li, form, section, article') ?? element.parentElement ?? element;
  return {selector: path, text: (around.innerText ?? '').slice(0, 10000)};
}"""

SCROLL = """(element, [direction, pixels]) => {
  const box = element === document.documentElement ? document.scrollingElement : element;
  const top = {top: 0, bottom: box.scrollHeight, up: box.scrollTop - pixels, down: box.scrollTop + pixels};
  box.scrollTo({top: top[direction], behavior: 'instant'});
}"""
