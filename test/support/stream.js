// Runs inside a namespace.
//   serve PORT       an HTTP server. Each line of input sends that many bytes to every client, and 0 ends the response
//   fetch HOST PORT  prints the number of bytes received, and any error code
import { createServer, get } from 'node:http';
import { createInterface } from 'node:readline';

const [mode, ...args] = process.argv.slice(2);
if (mode === 'serve') {
  const responses = [];
  createServer((request, response) => {
    responses.push(response);
    response.flushHeaders();
    request.socket.on('error', ({ code }) => console.log(code));
    console.log(`request from ${request.socket.remoteAddress}`);
  }).listen(Number(args[0]), '::', () => console.log('ready'));
  for await (const line of createInterface({ input: process.stdin }))
    for (const response of line === '0' ? responses.splice(0) : responses)
      line === '0' ? response.end() : response.write(Buffer.alloc(Number(line)));
} else {
  let total = 0;
  get({ host: args[0], port: args[1] }, (response) =>
    response
      .on('data', ({ length }) => {
        total += length;
        console.log(`got ${total}`);
      })
      .on('error', ({ code }) => console.log(code)),
  ).on('error', ({ code }) => console.log(code));
}
