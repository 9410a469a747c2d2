"""Give a role and a name to what a person can act on, where the page has given none.

Playwright reads attributes in a world of its own, and only there are these supplied. So the page is not
changed and cannot see them, and a snapshot and a target agree on them.
"""

# Playwright leaves out the text that lies directly in an editor, so that comes as a placeholder after this.
EDITOR_TEXT = "\x01"

# A selector engine that finds nothing. The hints hold in a document from its first query on.
ENGINE = r"""(() => {
  const {getAttribute, hasAttribute} = Element.prototype;
  const FORMATS = {
    date: 'YYYY-MM-DD', time: 'HH:MM, 24-hour', 'datetime-local': 'YYYY-MM-DDTHH:MM',
    month: 'YYYY-MM', week: 'YYYY-Www', color: '#rrggbb',
  };
  const ROLELESS = new Set(['div', 'span', 'i', 'b', 'u', 'a', 'img', 'svg']);
  const BUTTONS = 'a[href], button, [role=button], [role=link], [role=tab], [role^=menuitem]';
  const CONTROLS = `${BUTTONS}, input, select, textarea, label, summary, iframe, [contenteditable],
    [role=option], [role=checkbox], [role=radio], [role=switch]`;
  const NAMED = '[aria-label], [aria-labelledby], [title], [alt]:not([alt=""])';
  const IDLE_WORDS = /^(ui|fa[srb]?|icons?|btn|button|svg|state|default|hover|focus(ed)?|active|corner|all)$/;

  // Many pages ask for the hand only under `:hover`.
  const handsOf = new WeakMap();
  let hands = '';
  const handsIn = sheet => {
    let rules = [];
    try { rules = sheet.cssRules } catch {}
    if (handsOf.get(sheet)?.size !== rules.length) {
      const selectors = [...rules]
        .filter(each => each.selectorText?.includes(':hover') && each.style.cursor === 'pointer')
        .map(each => each.selectorText.replaceAll(':hover', ':is(*)'));
      handsOf.set(sheet, {size: rules.length, selectors});
    }
    return handsOf.get(sheet).selectors;
  };
  const hasHand = each => !!each
    && (getComputedStyle(each).cursor === 'pointer' || !!hands && each.matches(hands));

  const isEditor = each => hasAttribute.call(each, 'contenteditable') && each.isContentEditable;
  const isWordless = each => !each.shadowRoot && !each.textContent.trim() && !each.querySelector('slot');
  const isWired = each => each.matches('[onclick], [tabindex]:not([tabindex^="-"]), a[title]:not([href])');
  const isPicture = each => each.matches('img, svg') || !each.firstElementChild && (
    ['backgroundImage', 'maskImage', 'content'].some(name => getComputedStyle(each)[name].includes('url('))
    || getComputedStyle(each, '::before').content !== 'none');

  const roleOf = each => {
    if (each.localName === 'input' || each.localName === 'textarea') return null;
    if (isEditor(each)) return 'textbox';
    if (!ROLELESS.has(each.localName)) return null;
    const wired = isWired(each), parent = each.parentElement;
    if (!(wired || hasHand(each)) || each.closest(CONTROLS) || each.querySelector(CONTROLS)) return null;
    if (isWordless(each)) {
      // Playwright gives a picture that has a name its reference.
      if (each.matches('img, svg') && each.matches(NAMED) && !wired) return null;
      if (wired || !hasHand(parent)) return 'button';
      return !isWordless(parent) && isPicture(each) ? 'button' : null;
    }
    const isInline = getComputedStyle(each).display === 'inline';
    if (isInline && (wired || !hasHand(parent))) return each.firstElementChild && !wired ? null : 'link';
    // One that holds much is a region to scroll, or a card, and has a reference if it shows the hand.
    return wired && !hasHand(each) && each.childElementCount < 2 && each.textContent.length < 100
      ? 'button' : null;
  };

  const iconName = each => {
    if (!(each.matches(BUTTONS) || roleOf(each) === 'button') || !isWordless(each)) return null;
    if (each.matches(NAMED) || each.querySelector(NAMED) || each.labels?.length) return null;
    const picture = each.querySelector('img, use') ?? each.querySelector('[class]') ?? each;
    const file = getAttribute.call(picture, 'src')?.match(/^(?!data:|blob:)[^?#]*?([\w-]+)\.\w+($|[?#])/)?.[1]
      ?? (picture.localName === 'use' ? picture.href.baseVal.split('#')[1] : null);
    const clues = [file, getAttribute.call(picture, 'class'), each.id, getAttribute.call(each, 'class')];
    for (const clue of clues) {
      const words = (clue ?? '').split(/[\s_-]+/)
        .filter(word => /^[a-z]{2,20}$/i.test(word) && !IDLE_WORDS.test(word));
      if (words.length) return `icon: ${[...new Set(words)].slice(0, 4).join(' ')}`;
    }
    return null;
  };

  const placeholderOf = each => {
    if (each.localName === 'input') return FORMATS[each.type] ?? null;
    const hasOwnText = [...each.childNodes].some(node => node instanceof Text && node.data.trim());
    return hasOwnText && isEditor(each) ? '\x01' + each.innerText : null;
  };

  const hints = new Map([['role', roleOf], ['aria-label', iconName], ['placeholder', placeholderOf]]);
  const hint = (each, name) => {
    // A form's fields can hide its methods.
    try { return hints.get(name)?.(each) ?? null } catch { return null }
  };
  const supply = () => {
    hands = [...document.styleSheets].flatMap(handsIn).slice(0, 200).join();
    Element.prototype.getAttribute = function (name) {
      const own = getAttribute.call(this, name);
      return name === 'placeholder' ? hint(this, name) ?? own : own ?? hint(this, name);
    };
    Element.prototype.hasAttribute = function (name) {
      return hasAttribute.call(this, name) || name === 'placeholder' && hint(this, name) !== null;
    };
    return [];
  };
  return {query: () => supply()[0], queryAll: supply};
})()"""
