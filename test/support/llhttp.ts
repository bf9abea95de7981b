import { createRequire } from 'node:module';

const { HTTPParser, methods } = createRequire(import.meta.url)('node:_http_common');
/** llhttp's method enum includes RTSP methods, which Node's `methods` list omits. */
const QUERY_METHOD = 46;

/** Returns the events of Node's llhttp, in strict mode, for `bytes`. It stops at an error or an upgrade. */
export function listLlhttpEvents(bytes: Buffer, isResponse: boolean, isBodyless: boolean): string[] {
  const events: string[] = [];
  let [flushedFields, flushedTarget, body] = [[] as string[], '', ''];
  const parser = new HTTPParser();
  parser.initialize(isResponse ? HTTPParser.RESPONSE : HTTPParser.REQUEST, {}, 1 << 16, 0);
  parser[HTTPParser.kOnHeaders] = (fields, target) => {
    flushedFields.push(...fields);
    flushedTarget += target;
  };
  parser[HTTPParser.kOnHeadersComplete] = (major, minor, fields, method, target, status) => {
    const headers = new Map<string, string>();
    const list = fields ?? flushedFields;
    for (let i = 0; i < list.length; i += 2) {
      const name = list[i].toLowerCase();
      headers.set(name, headers.has(name) ? `${headers.get(name)},${list[i + 1]}` : list[i + 1]);
    }
    const name = method === QUERY_METHOD ? 'QUERY' : methods[method];
    const startLine = isResponse ? status : `${name} ${target ?? flushedTarget}`;
    events.push(`head ${startLine} ${major}.${minor} ${JSON.stringify([...headers])}`);
    return Number(isBodyless);
  };
  parser[HTTPParser.kOnBody] = (chunk) => {
    body += chunk.toString('latin1');
  };
  parser[HTTPParser.kOnMessageComplete] = () => {
    events.push(`end ${body}`);
    [flushedFields, flushedTarget, body] = [[], '', ''];
  };
  const result = parser.execute(bytes);
  parser.close();
  return result instanceof Error ? [...events, 'error'] : events;
}
