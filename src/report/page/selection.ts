/** Stored in the URL fragment, so that a view can be shared and the Back button works. */
export interface ViewSelection {
  readonly workload?: string;
  readonly namespace?: string;
  readonly search?: string;
}

export function readSelection(): ViewSelection {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function formatSelectionLink(selection: ViewSelection): string {
  const fields = Object.entries(selection).filter(([, value]) => value);
  return `#${new URLSearchParams(fields).toString().replaceAll('%2F', '/')}`;
}
