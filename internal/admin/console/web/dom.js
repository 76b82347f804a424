// Builds the page from elements and text nodes. Nothing here parses a string as markup.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

const focusable = "a[href], button, input, select, textarea, summary, [tabindex]";

/**
 * Makes an element. An attribute whose value is a function listens to the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {...Child} children
 */
export function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} [attributes] @param {...Child} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name, value);
    } else if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...nodesOf(children));
  return element;
}

/** @param {Child[]} children @returns {Node[]} */
function nodesOf(children) {
  return children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
}

/**
 * Gives an element new children. Those that it has already stay where they are, and the focus
 * moves to the control that succeeds the one that had it.
 * @param {Element} parent @param {...Child} children
 */
export function replace(parent, ...children) {
  const controls = () => [...parent.querySelectorAll(focusable)];
  const focused = document.activeElement;
  const place = focused ? controls().indexOf(focused) : -1;
  const nodes = nodesOf(children);
  for (const old of [...parent.childNodes].filter((node) => !nodes.includes(node))) {
    old.remove();
  }
  for (const [i, node] of nodes.entries()) {
    if (parent.childNodes[i] !== node) {
      parent.insertBefore(node, parent.childNodes[i] ?? null);
    }
  }
  if (!focused || place < 0 || focused.isConnected) {
    return;
  }
  const heir = heirOf(focused, place, controls()) ?? fill(parent, { tabindex: -1 }, []);
  if (heir instanceof HTMLElement) {
    heir.focus({ preventScroll: true });
  }
}

/**
 * Rows change places, so a control is known by its name first. One with a label or an address is
 * about one thing, and its neighbour must not get the key that was meant for it.
 * @param {Element} old @param {number} place @param {Element[]} controls
 */
function heirOf(old, place, controls) {
  /** @param {Element} control */
  const subject = (control) => control.ariaLabel ?? control.getAttribute("href");
  /** @param {Element | undefined} control */
  const same = (control) => control && (subject(control) ?? control.textContent) === (subject(old) ?? old.textContent);
  return [controls[place], ...controls].find(same) ?? (subject(old) ? undefined : (controls[place] ?? controls.at(-1)));
}
