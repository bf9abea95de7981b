type Child = Node | string;

/** Strings become text nodes, so nothing from a manifest or a packet is ever parsed as markup. */
export function createElement(tag: string, attributes: Record<string, string> = {}, ...children: Child[]): HTMLElement {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function createButton(label: string, onclick: () => void, attributes: Record<string, string> = {}): HTMLElement {
  return Object.assign(createElement('button', { type: 'button', ...attributes }, label), { onclick });
}

export function getElement<E extends HTMLElement = HTMLElement>(id: string): E {
  return document.getElementById(id) as E;
}

export function createSection(title: string, ...children: Child[]): HTMLElement {
  return createElement('section', {}, createElement('h2', {}, title), ...children);
}

export function formatCount(count: number): string {
  return count.toLocaleString('en');
}

export function formatPlural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}
