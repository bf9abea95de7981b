// Responds with 200 on port 80, and accepts an h2c upgrade, which Node's servers do not implement.
import { createServer } from 'node:http';
import { buildHttp2Frame, END_HEADERS, END_STREAM, HEADERS, SETTINGS } from './http2.ts';

const STATUS_200 = '\x88';

createServer((_, response) => response.end())
  .on('upgrade', (_, socket) => {
    const frames = buildHttp2Frame(SETTINGS, 0, 0) + buildHttp2Frame(HEADERS, END_HEADERS | END_STREAM, 1, STATUS_200);
    socket.on('error', () => {}).resume();
    socket.write(`HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n${frames}`, 'latin1');
  })
  .listen(80, () => console.log('ready'));
