// A gRPC service of plain bytes, in a namespace. Methods named Watch… stream three replies.
//   serve PORT             prints each call that arrives
//   call ADDRESS METHOD... calls each method sequentially on one channel, and prints the replies or the status
import grpc from '@grpc/grpc-js';

const [mode, address, ...methods] = process.argv.slice(2);
const passThrough = (bytes) => bytes;
const isStream = (method) => method.startsWith('Watch');

if (mode === 'serve') {
  const server = new grpc.Server();
  for (const method of ['Get', 'Delete', 'WatchOrders', 'WatchSecrets']) {
    const handleCall = (call, reply) => {
      console.log(method);
      if (reply) return reply(null, call.request);
      for (const text of 'abc') call.write(Buffer.from(text));
      call.end();
    };
    server.register(
      `/shop.Orders/${method}`,
      handleCall,
      passThrough,
      passThrough,
      isStream(method) ? 'serverStream' : 'unary',
    );
  }
  server.bindAsync(`[::]:${address}`, grpc.ServerCredentials.createInsecure(), () => console.log('ready'));
} else {
  const client = new grpc.Client(address, grpc.credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
  for (const method of methods) {
    const call = [
      `/shop.Orders/${method}`,
      passThrough,
      passThrough,
      Buffer.from('echo'),
      { deadline: Date.now() + 5000 },
    ];
    const replies = isStream(method)
      ? client.makeServerStreamRequest(...call).toArray()
      : new Promise((resolve, reject) =>
          client.makeUnaryRequest(...call, (error, reply) => (error ? reject(error) : resolve([reply]))),
        );
    console.log(await replies.then(Buffer.concat).then(String, ({ code }) => grpc.status[code]));
  }
  client.close();
}
