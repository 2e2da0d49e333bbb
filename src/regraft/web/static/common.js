export const find = (selector) => document.querySelector(selector);
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

/** An element. Strings among its children stay text. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Gives the response. A failure throws a sentence for the user, with any HTTP `status`. */
export async function request(url, options = {}, seconds = 30) {
  let response;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(1000 * seconds) });
  } catch (error) {
    const isSlow = error.name === "TimeoutError";
    throw new Error(isSlow ? `The server did not answer within ${seconds} seconds.` : "The server cannot be reached.");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The server answered with error ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function post(url, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(url, { method: "POST", headers, body: JSON.stringify(body) })).json();
}
