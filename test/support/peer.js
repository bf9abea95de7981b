// Runs inside a namespace, on real sockets.
//   serve PORT...          echoes TCP and UDP
//   probe JSON             tries each [protocol, address, port] and prints the outcomes
import { createSocket } from 'node:dgram';
import { connect, createServer } from 'node:net';

const TIMEOUT_MILLISECONDS = 800;
const [mode, ...args] = process.argv.slice(2);

function probeTarget([protocol, host, port]) {
  return new Promise((resolve) => {
    const socket =
      protocol === 'tcp'
        ? connect({ host, port, autoSelectFamily: false })
        : createSocket(host.includes(':') ? 'udp6' : 'udp4');
    socket.on('error', ({ code }) => resolve(code));
    socket.on(protocol === 'tcp' ? 'data' : 'message', () => resolve('ok'));
    if (protocol === 'tcp') socket.write('ping');
    else socket.connect(port, host, (error) => (error ? resolve(error.code) : socket.send('ping')));
    setTimeout(resolve, TIMEOUT_MILLISECONDS, 'timeout');
  });
}

if (mode === 'probe') {
  console.log(JSON.stringify(await Promise.all(JSON.parse(args[0]).map(probeTarget))));
  process.exit();
}
for (const port of args.map(Number)) {
  await new Promise((resolve) =>
    createServer((socket) => socket.on('error', () => {}).pipe(socket)).listen(port, '::', resolve),
  );
  const socket = createSocket('udp6').on('message', (message, from) => socket.send(message, from.port, from.address));
  await new Promise((resolve) => socket.bind(port, resolve));
}
console.log('ready');
