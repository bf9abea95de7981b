import { createEgressPolicy, createPodBridge, createPortRule, openConnection } from './connection.ts';

export const HTTP_RULES = [
  { method: 'GET|HEAD', path: '/public/.*' },
  { method: 'POST', path: '/upload', host: 'files\\.example' },
  { path: '/token', headers: ['X-Token: 7', 'X-Present'] },
  { path: '/edit', headerMatches: [{ name: 'X-Id', value: '1', mismatch: 'REPLACE' }] },
];
export const createHttpPolicy = (http = HTTP_RULES) => createEgressPolicy([createPortRule(80, { rules: { http } })]);
export const openHttpConnection = () => openConnection(createPodBridge(createHttpPolicy()));
export const buildGet = (path, headers = '') => `GET ${path} HTTP/1.1\r\nHost: files.example\r\n${headers}\r\n`;
export const buildPost = (headers, body = '') =>
  `POST /upload HTTP/1.1\r\nHost: files.example\r\n${headers}\r\n\r\n${body}`;
export const OK_RESPONSE = 'HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok';

export const HTTP2_POLICY = createEgressPolicy([
  createPortRule(80, {
    rules: {
      http: [
        { method: 'GET', path: '/public/.*', host: 'files\\.example' },
        { path: '/token', headers: ['X-Token: 7'] },
        { method: 'CONNECT', host: 'db:5432' },
        { path: '/chat', headers: ['Upgrade: websocket'] },
      ],
    },
  }),
]);
