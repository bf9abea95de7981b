// HTTP on 8080 and HTTPS on 443, printing each request that arrives. Arguments: a key and a certificate.
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';

function handleRequest(request, response) {
  console.log(`${request.method} ${request.url}`);
  let length = 0;
  request.on('data', (chunk) => (length += chunk.length)).on('end', () => response.end(`got ${length}\n`));
}

const [key, cert] = process.argv.slice(2).map((path) => readFileSync(path));
http
  .createServer(handleRequest)
  .listen(8080, '::', () =>
    https.createServer({ key, cert }, handleRequest).listen(443, '::', () => console.log('ready')),
  );
