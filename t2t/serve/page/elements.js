// Text enters the page only through `element`, whose strings become text nodes and never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Options numbered from 1, after any `extra` ones. The choice stays if it is still there. */
export function numberOptions(select, count, ...extra) {
  const chosen = select.value;
  const numbers = Array.from({ length: count }, (_, n) => new Option(n + 1, n));
  select.replaceChildren(...extra, ...numbers);
  select.value = chosen;
  select.selectedIndex = Math.max(0, select.selectedIndex);
}

export const percent = (share) => `${Math.round(100 * share)}%`;
